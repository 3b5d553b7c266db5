// Converts each tuple of `length` coordinates to a row-major index, or to -1 if a coordinate is out
// of range.

#define COORDINATE(number, size)                                                     \
  if (number < args.length) {                                                        \
    const args.src::scalar_type c = args.src.ReadFlat(index * args.length + number); \
    flat = flat < 0 || c < 0 || c >= (size) ? -1 : flat * (size) + (int)c;           \
  }

INLINE int element(ARGS, const int index) {
  int flat = 0;
  COORDINATE(0, args.size0)
  COORDINATE(1, args.size1)
  COORDINATE(2, args.size2)
  COORDINATE(3, args.size3)
  COORDINATE(4, args.size4)
  COORDINATE(5, args.size5)
  COORDINATE(6, args.size6)
  COORDINATE(7, args.size7)
  return flat;
}

#include "lib/by_element.cl"
