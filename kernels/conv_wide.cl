// Convolution for CPUs, whose vector registers are wider than a slice.
//
// A work item sums ROWS rows by a block of 16 output channels, each row in one vector.
// Weights: [block][input channel] sixteen-vectors.

#include "conv_input.cl"
#include "conv_output.cl"
#include "conv_weights.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE, block = MOD(item, args.blocks);
  const int first_row = DIV(item, args.blocks) * ROWS;
  if (first_row < args.dst.Rows()) {
    int4 windows[ROWS];
    SIXTEEN sums[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      windows[r] = window_of(PASS_ARGS, first_row + r, 4 * block);
      sums[r] = ((__global const SIXTEEN*)args.bias.GetPtr())[block];
    }
#if NARROW_WEIGHTS
    for (int k = 0; k < args.depth; ++k) {
      SIXTEEN weights[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) weights[i] = READ_WEIGHTS(16, 4 * (block * args.depth + k) + i);
#else
    __global const float16* weights =
        (__global const float16*)args.weights.GetPtr() + 4 * block * args.depth;
    for (int k = 0; k < args.depth; ++k, weights += 4) {
#endif
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const args.src::type input = read_input(PASS_ARGS, windows[r], k);
        sums[r] += input.x * weights[0];
        sums[r] += input.y * weights[1];
        sums[r] += input.z * weights[2];
        sums[r] += input.w * weights[3];
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      args.dst::type results[4] = {sums[r].s0123, sums[r].s4567, sums[r].s89ab, sums[r].scdef};
      WRITE_RESULTS(4, results[i], first_row + r, 4 * block + i);
    }
  }
}
