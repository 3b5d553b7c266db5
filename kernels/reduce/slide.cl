// Reduces (KIND) a window that slides along one axis, which has `count` elements at a stride of
// `inner`. Positions outside the axis are skipped.

#include "lib/combine.cl"

INLINE args.dst::scalar_type element(ARGS, const int index) {
  const int place = DIV(index, args.inner), begin = MOD(place, args.steps) * args.stride - args.pad;
  const int first = DIV(place, args.steps) * args.count * args.inner + MOD(index, args.inner);
  VECTOR result = (VECTOR)(NEUTRAL(KIND));  // Only the first lane is used, so only it is computed.
  // The loop has no branch, so that its reads overlap.
  int skipped = 0, reached = args.window;
  if (begin < 0) skipped = DIV(-begin - 1, args.dilation) + 1;
  if (begin + (args.window - 1) * args.dilation >= args.count)
    reached = begin < args.count ? DIV(args.count - 1 - begin, args.dilation) + 1 : 0;
#pragma unroll 8
  for (int tap = skipped; tap < reached; ++tap) {
    const int at = begin + tap * args.dilation;
    const VECTOR value = (VECTOR)(args.src.ReadFlat(first + at * args.inner));
    result = COMBINE(KIND, result, value);
  }
  return result.x;
}

#include "lib/by_element.cl"
