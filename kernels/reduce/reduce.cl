// Sum, product, maximum or minimum (KIND) over any axes. Floats are divided by `divisor`.
//
// Adjacent axes that are both kept or both reduced are merged. That leaves up to three kept and
// three reduced axes, or four each with FOUR_AXES; 0 is the innermost. With WHOLE_ROWS the channels
// are kept and indices count rows; otherwise they count elements. A reduction group computes one
// slice.

#include "lib/group_reduce.cl"

#define OFFSET(index, size0, step0, size1, step1, step2)                        \
  (MOD(index, size0) * (step0) + MOD(DIV(index, size0), size1) * (step1) +      \
   DIV(DIV(index, size0), size1) * (step2))
#if FOUR_AXES
#define KEPT(index)                                                                        \
  (MOD(index, args.kept0) * args.kept_step0 +                                              \
   OFFSET(DIV(index, args.kept0), args.kept1, args.kept_step1, args.kept2, args.kept_step2, \
          args.kept_step3))
#define REDUCED(index)                                                                 \
  (MOD(index, args.reduced0) * args.reduced_step0 +                                    \
   OFFSET(DIV(index, args.reduced0), args.reduced1, args.reduced_step1, args.reduced2, \
          args.reduced_step2, args.reduced_step3))
#else
#define KEPT(index) \
  OFFSET(index, args.kept0, args.kept_step0, args.kept1, args.kept_step1, args.kept_step2)
#define REDUCED(index) \
  OFFSET(index, args.reduced0, args.reduced_step0, args.reduced1, args.reduced_step1, \
         args.reduced_step2)
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * REDUCE_GROUPS + REDUCE_GROUP, s = MOD(item, args.dst.Slices());
  const int any_row = DIV(item, args.dst.Slices()), row = min(any_row, args.dst.Rows() - 1);
#if WHOLE_ROWS
  const int start = KEPT(row);
#else
  const int4 outputs = row * args.dst.Channels() + slice_channels(s, args.dst.Channels());
  const int4 start = (int4)(KEPT(outputs.x), KEPT(outputs.y), KEPT(outputs.z), KEPT(outputs.w));
#endif
  VECTOR result = (VECTOR)(NEUTRAL(KIND));
  for (int first = REDUCE_LANE; first < args.count; first += 4 * REDUCE_LANES) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int index = first + i * REDUCE_LANES, clamped = min(index, args.count - 1);
#if WHOLE_ROWS
      const VECTOR value = args.src.ReadRow(start + REDUCED(clamped), s);
#else
      const int4 at = start + REDUCED(clamped);
      const VECTOR value = (VECTOR)(args.src.ReadFlat(at.x), args.src.ReadFlat(at.y),
                                    args.src.ReadFlat(at.z), args.src.ReadFlat(at.w));
#endif
      result = index < args.count ? COMBINE(KIND, result, value) : result;
    }
  }
  result = reduce_lanes(PASS_ARGS, KIND, result, scratch);
#if INTEGERS
  if (REDUCE_LANE == 0 && any_row == row) args.dst.WriteRow(result, row, s);
#else
  if (REDUCE_LANE == 0 && any_row == row) args.dst.WriteRow(result / args.divisor, row, s);
#endif
}
