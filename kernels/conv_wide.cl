// Convolution for CPUs, whose vector registers are wider than a slice.
//
// A work item sums ROWS rows by a block of 16 output channels, each row in one float16.
// Weights: [block][input channel] sixteen-vectors.

#include "conv_input.cl"
#include "conv_output.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE, block = MOD(item, args.blocks);
  const int first_row = DIV(item, args.blocks) * ROWS;
  if (first_row < args.dst.Rows()) {
    int4 windows[ROWS];
    float16 sums[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      windows[r] = window_of(PASS_ARGS, first_row + r);
      sums[r] = ((__global const float16*)args.bias.GetPtr())[block];
    }
    __global const float16* weights =
        (__global const float16*)args.weights.GetPtr() + 4 * block * args.depth;
    for (int k = 0; k < args.depth; ++k, weights += 4) {
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const float4 input = read_input(PASS_ARGS, windows[r], k);
        sums[r] += input.x * weights[0];
        sums[r] += input.y * weights[1];
        sums[r] += input.z * weights[2];
        sums[r] += input.w * weights[3];
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      float4 results[4] = {sums[r].s0123, sums[r].s4567, sums[r].s89ab, sums[r].scdef};
      WRITE_RESULTS(4, results[i], first_row + r, 4 * block + i);
    }
  }
}
