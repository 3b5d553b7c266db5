// Samples classes from each row of `weights`, whose cumulative sums are `sums`. A row whose weights
// are all zero gives the number of classes.

#include "stateful/random_stream.cl"

INLINE int element(ARGS, const int index) {
  const int classes = args.sums.Channels(), first = DIV(index, args.dst.Channels()) * classes;
  const uint4 block = philox(PASS_ARGS, DIV(index, 2));
  const uint2 words = MOD(index, 2) ? block.zw : block.xy;
  // These are the first 24 bits of the fraction that LiteRT makes of the two words.
  const float share = (float)((words.x & 0xFFFFFu) << 4 | words.y >> 28) * 0x1p-24f;
  const float wanted = share * args.sums.ReadFlat(first + classes - 1);
  int found = 0;
  for (int last = classes - 1; found < last;) {
    const int middle = found + (last - found) / 2;
    const bool above = args.sums.ReadFlat(first + middle) > wanted;
    found = above ? found : middle + 1;
    last = above ? middle : last;
  }
  // Long rows are summed in chunks, whose rounding can make the sums rise at a zero weight.
  while (found >= 0 && args.weights.ReadFlat(first + found) == 0.0f) --found;
  return found < 0 ? classes : found;
}

#include "lib/by_element.cl"
