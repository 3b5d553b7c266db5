// Turns each run of `length` coordinates into their sum, weighted by the steps. A coordinate that
// is not below its limit makes that -1, or with CLAMPED takes the nearest value that is.

#define COORDINATE(number, limit, step)                                         \
  if (number < args.length) {                                                   \
    const args.src::scalar_type c = args.src.ReadFlat(index * args.length + number); \
    inside &= c >= 0 && c < (limit);                                            \
    sum += (c >= (limit) ? max((limit) - 1, 0) : c < 0 ? 0 : (int)c) * (step);  \
  }

INLINE int element(ARGS, const int index) {
  int sum = 0;
  bool inside = true;
  COORDINATE(0, args.limit0, args.step0)
  COORDINATE(1, args.limit1, args.step1)
  COORDINATE(2, args.limit2, args.step2)
  COORDINATE(3, args.limit3, args.step3)
  COORDINATE(4, args.limit4, args.step4)
  COORDINATE(5, args.limit5, args.step5)
#if CLAMPED
  return sum;
#else
  return inside ? sum : -1;
#endif
}

#include "by_element.cl"
