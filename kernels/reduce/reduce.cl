// Sum, product, maximum or minimum (KIND) over any axes. Floats are divided by `divisor`.
//
// Indices count rows. Adjacent axes that are both kept or both reduced are merged. That leaves up
// to three kept and three reduced axes, or four each with FOUR_AXES; 0 is the innermost.
//
// A reduction group computes one slice of dst from `count` terms, which are slices of src. With
// WHOLE_ROWS the channels are kept, and the slice is one output. Otherwise it has OUTPUTS (1 or 4)
// outputs, whose lanes are combined at the end.
//
// With PARTIAL, each output takes only `chunk` of the terms. dst then has an axis of `parts` such
// chunks, with a stride of `inner` outputs.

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

#if ONE_RUN
#define ROW_OF(index) ((index) * args.reduced_step0)
#else
#define ROW_OF(index) REDUCED(index)
#endif

// Return a term of the output whose first row is `start`. Terms past the end are neutral.
INLINE VECTOR term(ARGS, const int start, const int any_index, const int dst_slice) {
  const int index = min(any_index, args.count - 1);
#if WHOLE_ROWS
  const VECTOR value = args.src.ReadRow(start + ROW_OF(index), dst_slice);
  return any_index == index ? value : (VECTOR)(NEUTRAL(KIND));
#else
#if ONE_ROW
  const int row = 0, s = index;
#else
  const int row = DIV(index, args.src.Slices()), s = MOD(index, args.src.Slices());
#endif
  const VECTOR value = args.src.ReadRow(start + ROW_OF(row), s), none = (VECTOR)(NEUTRAL(KIND));
  const int left = any_index == index ? args.src.Channels() - 4 * s : 0;
  return left >= 4 ? value
                   : (VECTOR)(left > 0 ? value.x : none.x, left > 1 ? value.y : none.y,
                              left > 2 ? value.z : none.z, none.w);
#endif
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * REDUCE_GROUPS + REDUCE_GROUP, s = MOD(item, args.dst.Slices());
  const int any_row = DIV(item, args.dst.Slices()), row = min(any_row, args.dst.Rows() - 1);
  int starts[OUTPUTS], begins[OUTPUTS];
  VECTOR totals[OUTPUTS];
#pragma unroll
  for (int o = 0; o < OUTPUTS; ++o) {
    const int channel = min(4 * s + o, args.dst.Channels() - 1);
    int output = WHOLE_ROWS ? row : row * args.dst.Channels() + channel;
#if PARTIAL
    const int part = DIV(output, args.inner);
    begins[o] = MOD(part, args.parts) * args.chunk;
    output = DIV(part, args.parts) * args.inner + MOD(output, args.inner);
#else
    begins[o] = 0;
#endif
    starts[o] = KEPT(output);
    totals[o] = (VECTOR)(NEUTRAL(KIND));
  }
  // Four reads are in flight together.
  const int terms = any_row == row ? args.chunk : 0;
  for (int first = REDUCE_LANE; first < terms; first += 4 / OUTPUTS * REDUCE_LANES) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int o = i % OUTPUTS, index = first + i / OUTPUTS * REDUCE_LANES;
      const VECTOR value =
          term(PASS_ARGS, starts[o], index < terms ? begins[o] + index : args.count, s);
      totals[o] = COMBINE(KIND, totals[o], value);
    }
  }
  VECTOR result = totals[0];
#if !WHOLE_ROWS
#pragma unroll
  for (int o = 0; o < 4; ++o) {
    const VECTOR total = totals[o % OUTPUTS], pairs = COMBINE(KIND, total, total.zwxy);
    const VECTOR all = COMBINE(KIND, pairs, pairs.yxwz);
    result = (VECTOR)(result.yzw, all.x);
  }
#endif
  result = reduce_lanes(PASS_ARGS, KIND, result, scratch);
#if INTEGERS
  if (REDUCE_LANE == 0 && any_row == row) args.dst.WriteRow(result, row, s);
#else
  if (REDUCE_LANE == 0 && any_row == row) args.dst.WriteRow(result / args.divisor, row, s);
#endif
}
