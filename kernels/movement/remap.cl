// A strided copy, for every operator whose source index is linear in the output's coordinates:
// padding, slicing, transposing, broadcasting, depth-to-space and space-to-depth.
//
// dst has two axes, FOUR_AXES, or eight with ALL_AXES, and axis 0 is the innermost. Coordinate c is
// inside the source if 0 <= c - begin < count, and then adds (c - begin) * step to the source
// index. With MIRROR, a coordinate outside is reflected, and `edge` is 1 if the reflection repeats
// the edge element.

#if MIRROR
#define REFLECTED(c, count) \
  ((c) < 0 ? -(c) - args.edge : (c) < (count) ? (c) : (count) - ((c) - (count)) - 2 + args.edge)
#else
#define REFLECTED(c, count) (c)
#endif
#define AXIS(size, begin, count, step)                       \
  coordinate = REFLECTED(MOD(index, size) - (begin), count); \
  index = DIV(index, size);                                  \
  inside &= INSIDE(coordinate, count);                       \
  source += inside ? coordinate * (step) : 0

// Return the source index for an output index, or -1 in the padding.
INLINE int source_of(ARGS, int index) {
  int source = args.origin, coordinate;
  bool inside = true;
  AXIS(args.size0, args.begin0, args.count0, args.step0);
  AXIS(args.size1, args.begin1, args.count1, args.step1);
#if FOUR_AXES
  AXIS(args.size2, args.begin2, args.count2, args.step2);
  AXIS(args.size3, args.begin3, args.count3, args.step3);
#endif
#if ALL_AXES
  AXIS(args.size4, args.begin4, args.count4, args.step4);
  AXIS(args.size5, args.begin5, args.count5, args.step5);
  AXIS(args.size6, args.begin6, args.count6, args.step6);
  AXIS(args.size7, args.begin7, args.count7, args.step7);
#endif
  return inside ? source : -1;
}

#include "lib/move.cl"
