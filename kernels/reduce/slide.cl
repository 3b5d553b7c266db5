// Combines (KIND) the elements under a window that slides along one axis. Positions outside the
// axis's `count` are left out. Its elements are `inner` apart.

#include "lib/combine.cl"

INLINE args.dst::scalar_type element(ARGS, const int index) {
  const int place = DIV(index, args.inner), begin = MOD(place, args.steps) * args.stride - args.pad;
  const int first = DIV(place, args.steps) * args.count * args.inner + MOD(index, args.inner);
  VECTOR result = (VECTOR)(NEUTRAL(KIND));  // Only its first lane is used, or computed.
  for (int tap = 0; tap < args.window; ++tap) {
    const int at = begin + tap * args.dilation;
    if (INSIDE(at, args.count)) {
      const VECTOR value = (VECTOR)(args.src.ReadFlat(first + at * args.inner));
      result = COMBINE(KIND, result, value);
    }
  }
  return result.x;
}

#include "lib/by_element.cl"
