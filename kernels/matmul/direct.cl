// Schedule that multiplies from registers, for products too small to repay staging in local memory.
//
// A group is SLICE_LANES x DEPTH_LANES x ROW_LANES work items. An item sums ROWS x SLICES results
// over its share of the depth (split-K), STEPS slices at a time. The shares meet in local memory.
// Packed weights: [tile of slices][step][SLICES][DEPTH_LANES][SLICE_LANES] blocks, in one run for
// each step.
//
// The SLICE_LANES items of a team need the same inputs. With SHUFFLES, each reads only those of
// every SLICE_LANES-th step, and passes them to the others. STEPS then divides SLICE_LANES.

#include "matmul/epilogue.cl"

#define ROW_LANES (GROUP_SIZE / (SLICE_LANES * DEPTH_LANES))
#define TILE_ROWS (ROWS * ROW_LANES)
#define TILE_SLICES (SLICES * SLICE_LANES)
#define TILE_RESULTS (TILE_ROWS * TILE_SLICES)
// The padding keeps the depth lanes in different banks.
#define SHARE_STRIDE (TILE_RESULTS + SLICE_LANES)
#define OWN_RESULTS ((TILE_RESULTS + GROUP_SIZE - 1) / GROUP_SIZE)

#if SHUFFLES
INLINE INPUT_FACTOR input_of_member(ARGS, const INPUT_FACTOR own, const int member,
                                    __local float4* scratch) {
  union { INPUT_FACTOR slice; float words[4]; } from, to;
  from.slice = own;
#pragma unroll
  for (int i = 0; i < (int)(sizeof(own) / 4); ++i)
    FROM_TEAM(to.words[i], from.words[i], SLICE_LANES, member, SHUFFLE_SPACE);
  return to.slice;
}
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int slice_lane = MOD(LANE, SLICE_LANES);
  const int depth_lane = MOD(DIV(LANE, SLICE_LANES), DEPTH_LANES);
  const int row_lane = DIV(LANE, SLICE_LANES * DEPTH_LANES);
  const int slice_tile = MOD(tile, args.slice_tiles);
  const int first_row = DIV(tile, args.slice_tiles) * TILE_ROWS;
  const int first_slice = slice_tile * TILE_SLICES;

  int4 cursors[ROWS];
  args.dst::type sums[ROWS * SLICES];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    cursors[r] = locate_row(PASS_ARGS, first_row + r * ROW_LANES + row_lane, first_slice);
#pragma unroll
    for (int j = 0; j < SLICES; ++j) {
      const args.dst::type bias = read_bias(PASS_ARGS, first_slice + j * SLICE_LANES + slice_lane);
      sums[r * SLICES + j] = depth_lane == 0 ? bias : args.dst::zero_value;
    }
  }

  const int plane = DEPTH_LANES * SLICE_LANES, matrix = WEIGHTS_MATRIX(first_row);
#if SHUFFLES
  INPUT_FACTOR own[ROWS];
#endif
#if HALF_SUMS
  DECLARE_RUN(ROWS * SLICES);
#endif
#pragma unroll 1
  for (int first_step = 0; first_step < args.steps; first_step += STEPS) {
    FACTOR weights[STEPS * SLICES][4];
#pragma unroll
    for (int i = 0; i < STEPS * SLICES; ++i) {
      const int step = first_step + i / SLICES, j = i % SLICES;
      read_weight_block(PASS_ARGS, (slice_tile * args.steps + step) * SLICES * plane,
                        SLICES * plane, j * plane + MOD(LANE, plane), matrix,
                        step * DEPTH_LANES + depth_lane,
                        first_slice + j * SLICE_LANES + slice_lane, weights[i]);
    }
#if PACKED_WEIGHTS
    AWAIT_INPUTS;
#endif
#if SHUFFLES
    if (MOD(first_step, SLICE_LANES) == 0) {
      const int k = (first_step + slice_lane) * DEPTH_LANES + depth_lane;
#pragma unroll
      for (int r = 0; r < ROWS; ++r) own[r] = AS_FACTOR(read_input(PASS_ARGS, cursors[r], k));
    }
#endif
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      INPUT_FACTOR inputs[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; ++r)
#if SHUFFLES
        inputs[r] =
            input_of_member(PASS_ARGS, own[r], MOD(first_step, SLICE_LANES) + step, scratch);
#else
        inputs[r] = AS_FACTOR(
            read_input(PASS_ARGS, cursors[r], (first_step + step) * DEPTH_LANES + depth_lane));
#endif
#pragma unroll
      for (int j = 0; j < SLICES; ++j) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
          ADD_PRODUCT(sums, r * SLICES + j, inputs[r], weights[step * SLICES + j]);
      }
    }
#if HALF_SUMS
    END_RUN_AFTER(DIV(first_step, STEPS), DIV(args.steps, STEPS), STEPS, sums, ROWS * SLICES);
#endif
  }

#if SPLIT_DEPTH
  __local args.dst::type* shares = (__local args.dst::type*)scratch;
#pragma unroll
  for (int i = 0; i < ROWS * SLICES; ++i) {
    shares[depth_lane * SHARE_STRIDE + (i / SLICES * ROW_LANES + row_lane) * TILE_SLICES +
           i % SLICES * SLICE_LANES + slice_lane] = sums[i];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (LANE < TILE_RESULTS) {
    args.dst::type totals[OWN_RESULTS];
#pragma unroll
    for (int i = 0; i < OWN_RESULTS; ++i) {
      totals[i] = shares[i * GROUP_SIZE + LANE];
#pragma unroll 8
      for (int share = 1; share < DEPTH_LANES; ++share)
        totals[i] += shares[share * SHARE_STRIDE + i * GROUP_SIZE + LANE];
    }
    WRITE_PRODUCTS(OWN_RESULTS, totals[i], first_row + DIV(i * GROUP_SIZE + LANE, TILE_SLICES),
                   first_slice + MOD(i * GROUP_SIZE + LANE, TILE_SLICES));
  }
#else
  WRITE_PRODUCTS(ROWS * SLICES, sums[i], first_row + i / SLICES * ROW_LANES + row_lane,
                 first_slice + i % SLICES * SLICE_LANES + slice_lane);
#endif
}
