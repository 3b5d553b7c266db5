// Depthwise convolution with a depth multiplier of one.
//
// A work item computes one slice of COLUMNS neighbouring pixels, which reuse their common inputs.
// COLUMNS is 1 under horizontal dilation. The weights are [tap][slice] 4-vectors. INTEGERS are
// padded with their zero point, and the bias subtracts what that adds to a sum.

#include "matmul/epilogue.cl"

#define SPAN ((COLUMNS - 1) * STRIDE_X + KERNEL_WIDTH)

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE, s = MOD(item, args.dst.Slices());
  const int run = DIV(item, args.dst.Slices()), line = DIV(run, args.runs_per_line);
  const int first_x = MOD(run, args.runs_per_line) * COLUMNS;
  const int b = DIV(line, args.dst.Height());
  if (b < args.dst.Batch()) {
    const int left = first_x * STRIDE_X - args.pad_x;
    const int top = MOD(line, args.dst.Height()) * args.stride_y - args.pad_y;
    args.dst::type sums[COLUMNS];
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i) sums[i] = args.bias.Read(s);
#pragma unroll
    for (int ky = 0; ky < KERNEL_HEIGHT; ++ky) {
      const int y = top + ky * args.dilation_y;
      args.src::type inputs[SPAN];
#pragma unroll
      for (int i = 0; i < SPAN; ++i) {
        const int x = left + i * args.dilation_x;
        const bool inside = INSIDE(x, args.src.Width()) & INSIDE(y, args.src.Height());
        const args.src::type value = args.src.Read(inside ? x : 0, inside ? y : 0, s, b);
#if INTEGERS
        inputs[i] = inside ? value : (int4)(args.input_zero_point);
#else
        inputs[i] = inside ? value : (float4)(0.0f);
#endif
      }
#pragma unroll
      for (int kx = 0; kx < KERNEL_WIDTH; ++kx) {
        const args.src::type weight =
            args.weights.Read((ky * KERNEL_WIDTH + kx) * args.dst.Slices() + s);
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i) sums[i] += inputs[i * STRIDE_X + kx] * weight;
      }
    }
    const int first_row = line * args.dst.Width() + first_x;
    WRITE_RESULTS(COLUMNS, sums[i], first_x + i < args.dst.Width() ? first_row + i : INT_MAX, s);
  }
}
