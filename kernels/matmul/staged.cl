// Schedule that stages both operands through local memory, as a classic tiled GEMM does.
//
// A group is SLICE_LANES x ROW_LANES work items, each with ROWS x SLICES results. A step covers
// four slices of the depth; with FETCHES_AHEAD, the next step's operands are fetched while this one
// is multiplied.
// Packed weights: [tile of slices][input channel][TILE_SLICES] four-vectors.

#include "matmul/epilogue.cl"

#define ROW_LANES (GROUP_SIZE / SLICE_LANES)
#define TILE_ROWS (ROWS * ROW_LANES)
#define TILE_SLICES (SLICES * SLICE_LANES)
// The padding keeps the four slices of a row in different banks.
#define INPUT_STRIDE (TILE_ROWS + 2)
#define STEP_INPUTS (4 * TILE_ROWS)
#define STEP_WEIGHTS (16 * TILE_SLICES)
#define INPUT_LOADS ((STEP_INPUTS + GROUP_SIZE - 1) / GROUP_SIZE)
#define WEIGHT_LOADS ((STEP_WEIGHTS + GROUP_SIZE - 1) / GROUP_SIZE)

INLINE void fetch_step(ARGS, const int4* cursors, const int matrix, const int slice_tile,
                       const int step, FACTOR* inputs, FACTOR* weights) {
#pragma unroll
  for (int i = 0; i < INPUT_LOADS; ++i)
    inputs[i] =
        AS_FACTOR(read_input(PASS_ARGS, cursors[i], 4 * step + MOD(i * GROUP_SIZE + LANE, 4)));
#pragma unroll
  for (int i = 0; i < WEIGHT_LOADS; ++i) {
    const int own = MOD(i * GROUP_SIZE + LANE, STEP_WEIGHTS);
    const int index = (slice_tile * args.steps + step) * STEP_WEIGHTS + own;
    weights[i] = read_weight_vector(PASS_ARGS, index, matrix, 16 * step + DIV(own, TILE_SLICES),
                                    slice_tile * TILE_SLICES + MOD(own, TILE_SLICES));
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  __local FACTOR* staged_inputs = (__local FACTOR*)scratch;
  __local FACTOR* staged_weights = staged_inputs + 4 * INPUT_STRIDE;
  const int slice_lane = MOD(LANE, SLICE_LANES), row_lane = DIV(LANE, SLICE_LANES);
  const int slice_tile = MOD(tile, args.slice_tiles);
  const int first_row = DIV(tile, args.slice_tiles) * TILE_ROWS;
  const int first_slice = slice_tile * TILE_SLICES + slice_lane, matrix = WEIGHTS_MATRIX(first_row);

  int4 cursors[INPUT_LOADS];
#pragma unroll
  for (int i = 0; i < INPUT_LOADS; ++i)
    cursors[i] = locate_row(PASS_ARGS, first_row + DIV(i * GROUP_SIZE + LANE, 4), first_slice);
  args.dst::type sums[ROWS * SLICES];
#pragma unroll
  for (int i = 0; i < ROWS * SLICES; ++i)
    sums[i] = read_bias(PASS_ARGS, first_slice + i % SLICES * SLICE_LANES);

#if HALF_SUMS
  DECLARE_RUN(ROWS * SLICES);
#endif
  FACTOR next_inputs[INPUT_LOADS], next_weights[WEIGHT_LOADS];
#if FETCHES_AHEAD
  fetch_step(PASS_ARGS, cursors, matrix, slice_tile, 0, next_inputs, next_weights);
#endif
#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
#if !FETCHES_AHEAD
    fetch_step(PASS_ARGS, cursors, matrix, slice_tile, step, next_inputs, next_weights);
#endif
#pragma unroll
    for (int i = 0; i < INPUT_LOADS; ++i) {
      const int index = i * GROUP_SIZE + LANE;
      if (index < STEP_INPUTS)
        staged_inputs[MOD(index, 4) * INPUT_STRIDE + DIV(index, 4)] = next_inputs[i];
    }
#pragma unroll
    for (int i = 0; i < WEIGHT_LOADS; ++i) {
      if (i * GROUP_SIZE + LANE < STEP_WEIGHTS)
        staged_weights[i * GROUP_SIZE + LANE] = next_weights[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#if FETCHES_AHEAD
    fetch_step(PASS_ARGS, cursors, matrix, slice_tile, min(step + 1, args.steps - 1),
               next_inputs, next_weights);
#endif
#if LIMITS_UNROLLING
#pragma unroll 1
#else
#pragma unroll
#endif
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int j = 0; j < SLICES; ++j) {
        const __local FACTOR* w =
            staged_weights + 4 * k * TILE_SLICES + j * SLICE_LANES + slice_lane;
        const FACTOR block[4] = {w[0], w[TILE_SLICES], w[2 * TILE_SLICES], w[3 * TILE_SLICES]};
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
          const FACTOR input = staged_inputs[k * INPUT_STRIDE + r * ROW_LANES + row_lane];
          ADD_PRODUCT(sums, r * SLICES + j, input, block);
        }
      }
    }
#if HALF_SUMS
    END_RUN_AFTER(step, args.steps, 4, sums, ROWS * SLICES);
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  WRITE_PRODUCTS(ROWS * SLICES, sums[i], first_row + i / SLICES * ROW_LANES + row_lane,
                 first_slice + i % SLICES * SLICE_LANES);
}
