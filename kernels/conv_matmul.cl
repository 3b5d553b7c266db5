// Convolution as a tiled matrix product (implicit GEMM), staged through local memory.
//
// A group is SLICE_LANES x ROW_LANES work items, each with ROWS x SLICES results. A step covers
// four slices of the depth; the next step's operands are fetched while this one is multiplied.
// Weights: [tile of slices][input channel][TILE_SLICES] four-vectors.

#include "conv_input.cl"
#include "conv_output.cl"
#include "conv_weights.cl"

#define ROW_LANES (GROUP_SIZE / SLICE_LANES)
#define TILE_ROWS (ROWS * ROW_LANES)
#define TILE_SLICES (SLICES * SLICE_LANES)
// The padding keeps the four slices of a row in different banks.
#define INPUT_STRIDE (TILE_ROWS + 2)
#define STEP_INPUTS (4 * TILE_ROWS)
#define STEP_WEIGHTS (16 * TILE_SLICES)
#define INPUT_LOADS ((STEP_INPUTS + GROUP_SIZE - 1) / GROUP_SIZE)
#define WEIGHT_LOADS ((STEP_WEIGHTS + GROUP_SIZE - 1) / GROUP_SIZE)

INLINE void fetch_step(ARGS, const int4* windows, const int slice_tile, const int step,
                       args.dst::type* inputs, args.dst::type* weights) {
#pragma unroll
  for (int i = 0; i < INPUT_LOADS; ++i)
    inputs[i] = read_input(PASS_ARGS, windows[i], 4 * step + MOD(i * GROUP_SIZE + LANE, 4));
#pragma unroll
  for (int i = 0; i < WEIGHT_LOADS; ++i) {
    const int index =
        (slice_tile * args.steps + step) * STEP_WEIGHTS + MOD(i * GROUP_SIZE + LANE, STEP_WEIGHTS);
#if NARROW_WEIGHTS
    weights[i] = READ_WEIGHTS(4, index);
#else
    weights[i] = args.weights.Read(index);
#endif
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  __local args.dst::type* staged_inputs = (__local args.dst::type*)scratch;
  __local args.dst::type* staged_weights = staged_inputs + 4 * INPUT_STRIDE;
  const int slice_lane = MOD(LANE, SLICE_LANES), row_lane = DIV(LANE, SLICE_LANES);
  const int slice_tile = MOD(tile, args.slice_tiles);
  const int first_row = DIV(tile, args.slice_tiles) * TILE_ROWS;
  const int first_slice = slice_tile * TILE_SLICES + slice_lane;

  int4 windows[INPUT_LOADS];
#pragma unroll
  for (int i = 0; i < INPUT_LOADS; ++i)
    windows[i] = window_of(PASS_ARGS, first_row + DIV(i * GROUP_SIZE + LANE, 4), first_slice);
  args.dst::type sums[ROWS * SLICES];
#pragma unroll
  for (int i = 0; i < ROWS * SLICES; ++i)
    sums[i] = args.bias.Read(first_slice + i % SLICES * SLICE_LANES);

  args.dst::type next_inputs[INPUT_LOADS], next_weights[WEIGHT_LOADS];
  fetch_step(PASS_ARGS, windows, slice_tile, 0, next_inputs, next_weights);
#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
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
    fetch_step(PASS_ARGS, windows, slice_tile, min(step + 1, args.steps - 1), next_inputs,
               next_weights);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int j = 0; j < SLICES; ++j) {
        const __local args.dst::type* w =
            staged_weights + 4 * k * TILE_SLICES + j * SLICE_LANES + slice_lane;
        const args.dst::type wx = w[0], wy = w[TILE_SLICES];
        const args.dst::type wz = w[2 * TILE_SLICES], ww = w[3 * TILE_SLICES];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
          const args.dst::type input = staged_inputs[k * INPUT_STRIDE + r * ROW_LANES + row_lane];
          sums[r * SLICES + j] += input.x * wx;
          sums[r * SLICES + j] += input.y * wy;
          sums[r * SLICES + j] += input.z * wz;
          sums[r * SLICES + j] += input.w * ww;
        }
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  WRITE_RESULTS(ROWS * SLICES, sums[i], first_row + i / SLICES * ROW_LANES + row_lane,
                first_slice + i % SLICES * SLICE_LANES);
}
