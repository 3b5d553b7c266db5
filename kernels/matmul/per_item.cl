// Schedule in which work items share nothing: each sums ROWS rows by one slice. It suits batches of
// small matrices. If it is WIDE, an item takes four slices, as vectors of 16 that fill a CPU's
// registers. Packed weights: [column of items][input channel] vectors of an item's width.

#include "matmul/epilogue.cl"

#if WIDE
#define SLICES 4
#define SUM SIXTEEN
#else
#define SLICES 1
#define SUM args.dst::type
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE, column = MOD(item, args.columns);
  const int first_row = DIV(item, args.columns) * ROWS, s = SLICES * column;
  if (first_row < PRODUCT_ROWS) {
    const int matrix = WEIGHTS_MATRIX(first_row);
#if WIDE
    const SUM bias = (SUM)(read_bias(PASS_ARGS, s), read_bias(PASS_ARGS, s + 1),
                           read_bias(PASS_ARGS, s + 2), read_bias(PASS_ARGS, s + 3));
#else
    const SUM bias = read_bias(PASS_ARGS, s);
#endif
    int4 cursors[ROWS];
    SUM sums[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      cursors[r] = locate_row(PASS_ARGS, first_row + r, s);
      sums[r] = bias;
    }
#if !WIDE
#pragma unroll 2
#endif
    for (int k = 0; k < args.depth; ++k) {
      SUM weights[4];
#if WIDE
      read_weight_panel(PASS_ARGS, column * args.depth + k, matrix, k, s, weights);
#else
      read_weight_block(PASS_ARGS, column * args.depth + k, 1, 0, matrix, k, s, weights);
#endif
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const args.src::type input = read_input(PASS_ARGS, cursors[r], k);
        MULTIPLY_SLICE(sums[r], input, weights);
      }
    }
#if WIDE
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      args.dst::type results[4] = {sums[r].s0123, sums[r].s4567, sums[r].s89ab, sums[r].scdef};
      WRITE_PRODUCTS(4, results[i], first_row + r, s + i);
    }
#else
    WRITE_PRODUCTS(ROWS, sums[i], first_row + i, s);
#endif
  }
}
