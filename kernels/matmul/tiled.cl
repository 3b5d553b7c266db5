// Schedule for large products without a matrix unit. Both operands pass through two buffers in
// local memory, so that a step needs one barrier, and is fetched while the one before is multiplied.
//
// A group is DEPTH_SPLIT teams of ROW_LANES x SLICE_LANES work items, each with ROWS x SLICES
// results. A team takes four chunks of each step.
// Packed weights: [tile of slices][word of the depth][TILE_SLICES][channel of a slice] words.

#include "matmul/chunks.cl"
#include "matmul/epilogue.cl"

#define TEAM_SIZE (ROW_LANES * SLICE_LANES)
#define TILE_ROWS (ROWS * ROW_LANES)
#define TILE_SLICES (SLICES * SLICE_LANES)
#define RESULTS (ROWS * SLICES)
#define STEP_CHUNKS (4 * DEPTH_SPLIT)
// The padding keeps the chunks that neighbouring work items store in different banks.
#define INPUT_STRIDE (TILE_ROWS + (DEPTH_SPLIT == 1 ? 2 : 1))
#define STEP_INPUTS (STEP_CHUNKS * TILE_ROWS)
#define STEP_WEIGHTS (STEP_CHUNKS * 4 * TILE_SLICES)
#define BUFFER_CHUNKS (STEP_CHUNKS * INPUT_STRIDE + STEP_WEIGHTS)
#define INPUT_LOADS ((STEP_INPUTS + GROUP_SIZE - 1) / GROUP_SIZE)
#define WEIGHT_LOADS ((STEP_WEIGHTS + GROUP_SIZE - 1) / GROUP_SIZE)
// The last load may have more work items than chunks. The spare ones repeat the first chunks.
#define LOADED(i, count) (((i) + 1) * GROUP_SIZE <= (count) ? (i) * GROUP_SIZE + LANE \
                                                            : MOD((i) * GROUP_SIZE + LANE, count))
#define IS_LOADED(i, count) (((i) + 1) * GROUP_SIZE <= (count) || (i) * GROUP_SIZE + LANE < (count))

INLINE uint4 read_input_chunk(ARGS, const int4 cursor, const int chunk) {
#if PAIRED_READS
  return read_input(PASS_ARGS, cursor, 2 * chunk);
#elif HALF_SUMS
  return (uint4)(read_input(PASS_ARGS, cursor, 2 * chunk),
                 read_input(PASS_ARGS, cursor, 2 * chunk + 1));
#else
  return as_uint4(read_input(PASS_ARGS, cursor, chunk));
#endif
}

INLINE void fetch_step(ARGS, const int4* cursors, const int slice_tile, const int step,
                       uint4* inputs, uint4* weights) {
  UNROLLED for (int i = 0; i < INPUT_LOADS; ++i)
    inputs[i] = read_input_chunk(PASS_ARGS, cursors[i], STEP_CHUNKS * step + MOD(LANE, STEP_CHUNKS));
  UNROLLED for (int i = 0; i < WEIGHT_LOADS; ++i) {
    const int index = (slice_tile * args.steps + step) * STEP_WEIGHTS + LOADED(i, STEP_WEIGHTS);
#if HALF_SUMS
    weights[i] = STORED(uint4, index);
#else
    weights[i] = as_uint4(WEIGHTS(4, index));
#endif
  }
}

INLINE void stage_step(ARGS, const uint4* inputs, const uint4* weights, __local uint4* buffer) {
  __local uint4* rows = buffer + MOD(LANE, STEP_CHUNKS) * INPUT_STRIDE + DIV(LANE, STEP_CHUNKS);
  UNROLLED for (int i = 0; i < INPUT_LOADS; ++i) {
    if (IS_LOADED(i, STEP_INPUTS)) rows[i * (GROUP_SIZE / STEP_CHUNKS)] = inputs[i];
  }
  UNROLLED for (int i = 0; i < WEIGHT_LOADS; ++i) {
    if (IS_LOADED(i, STEP_WEIGHTS))
      buffer[STEP_CHUNKS * INPUT_STRIDE + i * GROUP_SIZE + LANE] = weights[i];
  }
}

// Leave the sum of all teams with the first one.
INLINE void add_teams(ARGS, float4* sums, __local float4* scratch) {
  const int team = DIV(LANE, TEAM_SIZE);
  UNROLLED for (int teams = DEPTH_SPLIT / 2; teams > 0; teams /= 2) {
    __local float4* own = scratch + MOD(LANE, teams * TEAM_SIZE);
    if (team >= teams && team < 2 * teams) {
      UNROLLED for (int i = 0; i < RESULTS; ++i) own[i * teams * TEAM_SIZE] = sums[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int i = 0; i < RESULTS; ++i) sums[i] += own[i * teams * TEAM_SIZE];
    if (teams > 1) barrier(CLK_LOCAL_MEM_FENCE);
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  __local uint4* buffers = (__local uint4*)scratch;
  const int team = DEPTH_SPLIT > 1 ? DIV(LANE, TEAM_SIZE) : 0, member = MOD(LANE, TEAM_SIZE);
  const int slice_lane = COLUMN_LANE(member, SLICE_LANES), row_lane = ROW_LANE(member, SLICE_LANES);
  const int slice_tile = MOD(tile, args.slice_tiles);
  const int first_row = DIV(tile, args.slice_tiles) * TILE_ROWS;
  const int first_slice = slice_tile * TILE_SLICES + slice_lane;

  int4 cursors[INPUT_LOADS];
  UNROLLED for (int i = 0; i < INPUT_LOADS; ++i) {
    const int row = first_row + DIV(LOADED(i, STEP_INPUTS), STEP_CHUNKS);
    cursors[i] = locate_row(PASS_ARGS, row, first_slice);
  }
  uint4 inputs[INPUT_LOADS], weights[WEIGHT_LOADS];
  fetch_step(PASS_ARGS, cursors, slice_tile, 0, inputs, weights);
  float4 sums[RESULTS];
  UNROLLED for (int i = 0; i < RESULTS; ++i) {
    const float4 bias = read_bias(PASS_ARGS, first_slice + i % SLICES * SLICE_LANES);
    sums[i] = team == 0 ? bias : (float4)(0.0f);
  }
  stage_step(PASS_ARGS, inputs, weights, buffers);
  barrier(CLK_LOCAL_MEM_FENCE);

  DECLARE_CHUNK_RUN(RESULTS);
#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
    fetch_step(PASS_ARGS, cursors, slice_tile, min(step + 1, args.steps - 1), inputs, weights);
    const __local uint4* buffer = buffers + MOD(step, 2) * BUFFER_CHUNKS;
    const __local uint4* left = buffer + 4 * team * INPUT_STRIDE + row_lane;
    const __local uint4* right =
        buffer + STEP_CHUNKS * INPUT_STRIDE + 16 * team * TILE_SLICES + slice_lane;
    UNROLLED_IF_ALLOWED for (int k = 0; k < 4; ++k) {
      MULTIPLY_CHUNK(sums, left + k * INPUT_STRIDE, right + 4 * k * TILE_SLICES, SLICES,
                     SLICE_LANES);
    }
    stage_step(PASS_ARGS, inputs, weights, buffers + MOD(step + 1, 2) * BUFFER_CHUNKS);
    if (MOD(step + 1, RUN_CHUNKS / 4) == 0 || step + 1 == args.steps) {
      END_CHUNK_RUN(sums, RESULTS);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  add_teams(PASS_ARGS, sums, scratch);
  if (team == 0) {
    WRITE_PRODUCTS(RESULTS, sums[i], first_row + i / SLICES * ROW_LANES + row_lane,
                   first_slice + i % SLICES * SLICE_LANES);
  }
}
