// Weight source for a plain tensor, such as one that the model computes. Only the coordinates of a
// weight matter here. TRANSPOSED_WEIGHTS have `taps` rows for each output channel, as OHWI filters
// do; the others have a row for each input channel.

#include "matmul/multiply.cl"
#include "matmul/tensor_operand.cl"
#include "matmul/zero_points.cl"

#define OUTPUT_SLICE(s) min(DST_SLICE(s), args.dst.Slices() - 1)

// Return the tensor's row and slice, and in z whether they lie within the depth. Past it the input
// is zero, but the weights must be too, since the nearest ones may be infinite.
INLINE int4 locate_weights(ARGS, const int matrix, const int line, const int s) {
#if TRANSPOSED_WEIGHTS
  const bool exists = !args.ragged || s < args.depth;
  const int k = exists ? s : 0, tap = args.taps == 1 ? 0 : DIV(k, args.weights.Slices());
  const int channel = min(GROUPED ? 4 * OUTPUT_SLICE(DIV(line, 4)) + MOD(line, 4) : line,
                          args.dst.Channels() - 1);
  const int row = (matrix * args.dst.Channels() + channel) * args.taps + tap;
  const int slice = k - tap * args.weights.Slices();
#else
  const bool exists = (!args.ragged & (args.input_channels % 4 == 0)) || line < args.input_channels;
  const int row = matrix * args.input_channels + (exists ? line : 0), slice = OUTPUT_SLICE(s);
#endif
  return (int4)(row, slice, exists, 0);
}

INLINE args.dst::type read_weight_line(ARGS, const int matrix, const int line, const int s) {
  const int4 at = locate_weights(PASS_ARGS, matrix, line, s);
  const args.dst::type weights = SUMMED(WEIGHT(args.weights.ReadRow(at.x, at.y)));
  return at.z ? weights : args.dst::zero_value;
}

INLINE args.dst::type read_bias(ARGS, const int s) {
#if HAS_BIAS
  return args.bias.ReadRow(0, OUTPUT_SLICE(s));
#else
  return args.dst::zero_value;
#endif
}

#include "matmul/weight_blocks.cl"

#if MATRIX_UNIT
#if HALF_WEIGHTS
INLINE uint2 read_unit_line(ARGS, const int matrix, const int line, const int s) {
#if INTEGER_WEIGHTS
  return pack_half4(read_weight_line(PASS_ARGS, matrix, line, s));
#else
  const int4 at = locate_weights(PASS_ARGS, matrix, line, s);
  const uint2 weights = args.weights.ReadRowHalves(at.x, at.y);
  return at.z ? weights : (uint2)(0);
#endif
}
#else
#define read_unit_line read_weight_line
#endif

INLINE void read_weight_fragment(ARGS, const int index, const int matrix, const int step,
                                 const int block, uint* fragment) {
  READ_TENSOR_FRAGMENT(fragment, read_unit_line, TRANSPOSED_WEIGHTS, matrix, step, block);
}
#endif

#if PANELS
INLINE void copy_weight_chunk(ARGS, const int matrix, const int line, const int s,
                              __local uint4* to) {
  const int4 at = locate_weights(PASS_ARGS, matrix, line, s);
#if HALF_PRODUCTS
  args.weights.ReadRowHalvesPairTo(to, at.z, at.x, at.y & ~1);
#else
  args.weights.ReadRowTo(to, at.z, at.x, at.y);
#endif
}
#endif
