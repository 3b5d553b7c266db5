// The first index of the LARGEST, or else smallest, element along an axis of `count` elements that
// lie `step` apart.

INLINE args.dst::scalar_type element(ARGS, const int output) {
  const int first = DIV(output, args.step) * args.count * args.step + MOD(output, args.step);
  args.src::scalar_type best = args.src.ReadFlat(first);
  int found = 0;
  for (int index = 1; index < args.count; ++index) {
    const args.src::scalar_type value = args.src.ReadFlat(first + index * args.step);
    bool wins = LARGEST ? value > best : value < best;
#if FLOATS
    wins = wins || (isnan(best) && !isnan(value));
#endif
    if (wins) {
      best = value;
      found = index;
    }
  }
  return found;
}

#include "lib/by_element.cl"
