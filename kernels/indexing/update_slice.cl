// Copies `base`, with src written over it at the offsets `starts`, which are clamped so src fits.
//
// Axis 0 is the innermost, and its offset is starts[last]. With WHOLE_ROWS, axis 0 is the axis
// before the channels.

#define AXIS(number, size, count)                                          \
  if (number <= args.last) {                                               \
    const args.starts::scalar_type start = args.starts.ReadFlat(args.last - number); \
    const args.starts::scalar_type zero = 0, room = (size) - (count);      \
    const int coordinate = MOD(index, size) - ((int)clamp(start, zero, room) ^ HIDDEN_ZERO); \
    inside &= INSIDE(coordinate, count);                                   \
    source += inside ? coordinate * step : 0;                              \
    index = DIV(index, size);                                              \
    step *= (count);                                                       \
  }

INLINE int source_of(ARGS, int index) {
  int source = 0, step = 1;
  bool inside = true;
  AXIS(0, args.size0, args.count0)
  AXIS(1, args.size1, args.count1)
  AXIS(2, args.size2, args.count2)
  AXIS(3, args.size3, args.count3)
  AXIS(4, args.size4, args.count4)
  AXIS(5, args.size5, args.count5)
  AXIS(6, args.size6, args.count6)
  AXIS(7, args.size7, args.count7)
  return inside ? source : -1;
}

#include "lib/move.cl"
