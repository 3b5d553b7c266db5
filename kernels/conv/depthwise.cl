// Depthwise convolution with a depth multiplier of one.
//
// A work item computes one slice of COLUMNS neighbouring pixels, which reuse their common inputs.
// COLUMNS is 1 under horizontal dilation. The weights are [tap][slice] 4-vectors. INTEGERS are
// padded with their zero point, and the bias subtracts what that adds to a sum.
//
// With SPLIT_LINES, a work item takes only one line of the filter, and the lines' sums meet in
// local memory. That spreads a large filter over a small image across more compute units.

#include "matmul/epilogue.cl"

#define SPAN ((COLUMNS - 1) * STRIDE_X + KERNEL_WIDTH)

INLINE void read_line(ARGS, const int left, const int y, const int s, const int b,
                      args.src::type* inputs) {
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
}

INLINE void read_filter_line(ARGS, const int ky, const int s, args.src::type* weights) {
#pragma unroll
  for (int kx = 0; kx < KERNEL_WIDTH; ++kx)
    weights[kx] = args.weights.Read((ky * KERNEL_WIDTH + kx) * args.dst.Slices() + s);
}

INLINE void add_line(ARGS, const args.src::type* inputs, const args.src::type* weights,
                     args.dst::type* sums) {
#pragma unroll
  for (int kx = 0; kx < KERNEL_WIDTH; ++kx) {
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i) sums[i] += inputs[i * STRIDE_X + kx] * weights[kx];
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * TILE_ITEMS + MOD(LANE, TILE_ITEMS), s = MOD(item, args.dst.Slices());
  const int run = DIV(item, args.dst.Slices()), line = DIV(run, args.runs_per_line);
  const int first_x = MOD(run, args.runs_per_line) * COLUMNS;
  const int b = DIV(line, args.dst.Height()), first_row = line * args.dst.Width() + first_x;
  const int left = first_x * STRIDE_X - args.pad_x;
  const int top = MOD(line, args.dst.Height()) * args.stride_y - args.pad_y;
  args.src::type inputs[SPAN], weights[KERNEL_WIDTH];
  args.dst::type sums[COLUMNS];
#if SPLIT_LINES
  __local args.dst::type* shares = (__local args.dst::type*)scratch;
  const int share = DIV(LANE, TILE_ITEMS), ky = min(share, KERNEL_HEIGHT - 1);
  const args.dst::type bias = args.bias.Read(s);
  read_filter_line(PASS_ARGS, ky, s, weights);
  AWAIT_INPUTS;
#pragma unroll
  for (int i = 0; i < COLUMNS; ++i) sums[i] = args.dst::zero_value;
  read_line(PASS_ARGS, left, top + ky * args.dilation_y, s, min(b, args.dst.Batch() - 1), inputs);
  add_line(PASS_ARGS, inputs, weights, sums);
#pragma unroll
  for (int i = 0; i < COLUMNS; ++i) shares[i * GROUP_SIZE + LANE] = sums[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  // The work items of line number i total column number i.
  if (share < COLUMNS && b < args.dst.Batch() && first_x + share < args.dst.Width()) {
    args.dst::type total = bias;
#pragma unroll
    for (int i = 0; i < KERNEL_HEIGHT; ++i)
      total += shares[share * GROUP_SIZE + i * TILE_ITEMS + MOD(LANE, TILE_ITEMS)];
    args.dst.WriteRow(total, first_row + share, s);
  }
#else
  if (b < args.dst.Batch()) {
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i) sums[i] = args.bias.Read(s);
#if LIMITS_UNROLLING
#pragma unroll 1
#else
#pragma unroll
#endif
    for (int ky = 0; ky < KERNEL_HEIGHT; ++ky) {
      read_line(PASS_ARGS, left, top + ky * args.dilation_y, s, b, inputs);
      read_filter_line(PASS_ARGS, ky, s, weights);
      add_line(PASS_ARGS, inputs, weights, sums);
    }
    WRITE_RESULTS(COLUMNS, sums[i], first_x + i < args.dst.Width() ? first_row + i : INT_MAX, s);
  }
#endif
}
