// Counts, for each element, how many of the `count` sorted boundaries are not above it.

INLINE int element(ARGS, const int index) {
  const float value = (float)args.src.ReadFlat(index);
  int rank = 0;
  for (int end = args.count; rank < end;) {
    const int middle = rank + (end - rank) / 2;
    const bool above = value < lane_float(args.boundaries.Read(middle / 4), middle % 4);
    rank = above ? rank : middle + 1;
    end = above ? middle : end;
  }
  return rank;
}

#include "lib/by_element.cl"
