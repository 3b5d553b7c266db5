// Weight source for a matrix that decode_rows.cl reads as the file stores it. Only the coordinates
// of a weight matter here. The bias follows as fused code.

#include "matmul/multiply.cl"
#include "matmul/tensor_operand.cl"

INLINE float4 read_bias(ARGS, const int s) { return (float4)(0.0f); }

// Return slice s of an output channel's weights, or zeros past the depth.
INLINE float4 read_weight_line(ARGS, const int matrix, const int channel, const int s) {
  const bool exists = !args.ragged || s < ROW_SLICES;
  const float4 weights =
      read_row_slice(PASS_ARGS, min(channel, args.dst.Channels() - 1), exists ? s : 0);
  return exists ? weights : (float4)(0.0f);
}

#define TRANSPOSED_WEIGHTS 1
#include "matmul/weight_blocks.cl"

#if MATRIX_UNIT
// With PAIRED_READS, the even ones of every eight slices come first.
#define PAIRED(s) (PAIRED_READS ? ((s) & ~7) | ((s) & 3) << 1 | ((s) >> 2 & 1) : (s))
#if HALF_WEIGHTS
INLINE uint2 read_unit_line(ARGS, const int matrix, const int channel, const int s) {
  return pack_half4(read_weight_line(PASS_ARGS, matrix, channel, PAIRED(s)));
}
#else
#define read_unit_line read_weight_line
#endif

INLINE void read_weight_fragment(ARGS, const int index, const int matrix, const int step,
                                 const int block, uint* fragment) {
  READ_TENSOR_FRAGMENT(fragment, read_unit_line, 1, matrix, step, block);
}
#endif

#if PANELS
INLINE void copy_weight_chunk(ARGS, const int matrix, const int channel, const int s,
                              __local uint4* to) {
#if HALF_PRODUCTS
  *to = (uint4)(pack_half4(read_weight_line(PASS_ARGS, matrix, channel, s)),
                pack_half4(read_weight_line(PASS_ARGS, matrix, channel, s + 1)));
#else
  *to = as_uint4(read_weight_line(PASS_ARGS, matrix, channel, s));
#endif
}
#endif
