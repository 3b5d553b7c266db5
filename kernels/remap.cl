// Every move of data in which a source index is linear in the destination's coordinates: padding,
// slicing, transposing, broadcasting, and the moves between depth and space.
//
// dst is seen as six axes, of which 0 is the innermost. Coordinate c of an axis is inside the
// source if 0 <= c - begin < count, and then adds (c - begin) * step to the source index. With
// WHOLE_ROWS the indices count rows of channels, and else elements. A work item makes one slice.

#define AXIS(size, begin, count, step)                 \
  coordinate = MOD(index, size) - (begin);             \
  index = DIV(index, size);                            \
  inside &= INSIDE(coordinate, count);                 \
  source += inside ? coordinate * (step) : 0

// -1 in the padding.
INLINE int source_of(ARGS, int index) {
  int source = args.origin, coordinate;
  bool inside = true;
  AXIS(args.size0, args.begin0, args.count0, args.step0);
  AXIS(args.size1, args.begin1, args.count1, args.step1);
  AXIS(args.size2, args.begin2, args.count2, args.step2);
  AXIS(args.size3, args.begin3, args.count3, args.step3);
  AXIS(args.size4, args.begin4, args.count4, args.step4);
  AXIS(args.size5, args.begin5, args.count5, args.step5);
  return inside ? source : -1;
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
#if HAS_FILL
    const args.dst::scalar_type fill = args.fill.ReadFlat(0);
#else
    const args.dst::scalar_type fill = 0;
#endif
#if WHOLE_ROWS
    const int source = source_of(PASS_ARGS, row);
    args.dst::type value = (args.dst::type)(fill);
    if (source >= 0) value = args.src.ReadRow(source, s);
#else
    args.dst::scalar_type lanes[4];
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      const int channel = min(4 * s + lane, args.dst.Channels() - 1);
      const int source = source_of(PASS_ARGS, row * args.dst.Channels() + channel);
      lanes[lane] = source < 0 ? fill : args.src.ReadFlat(source);
    }
    const args.dst::type value = (args.dst::type)(lanes[0], lanes[1], lanes[2], lanes[3]);
#endif
    args.dst.WriteRow(value, row, s);
  }
}
