// Binary search: gives the first index of each element of src in the sorted `keys`, or -1.

INLINE int element(ARGS, const int index) {
  const int wanted = args.src.ReadFlat(index);
  int found = 0;
  for (int last = args.keys.Channels() - 1; found < last;) {
    const int middle = found + (last - found) / 2;
    const bool below = args.keys.ReadFlat(middle) < wanted;
    found = below ? middle + 1 : found;
    last = below ? last : middle;
  }
  return args.keys.ReadFlat(found) == wanted ? found : -1;
}

#include "lib/by_element.cl"
