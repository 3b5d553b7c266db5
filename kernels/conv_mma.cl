// Convolution on NVIDIA's matrix units, with operands read straight into registers.
//
// A group is ROW_WARPS x BLOCK_WARPS x DEPTH_WARPS warps. A warp sums (16 ROW_BLOCKS) rows by
// (16 BLOCKS) channels over its share of the depth. A step is four slices deep, and lane 4g + t
// reads slice t of rows g and g + 8. The weights are ordered so that the same lane ends up with
// slice t of those rows in each block of 16 output channels.
//
// In float32, each operand is split into two tf32 parts, and three products stand for one (two if
// the weights are halves, which tf32 holds exactly). The matrix units truncate as they add, so each
// step starts from zero and joins the total by an ordinary addition.

#include "conv_input.cl"
#include "conv_output.cl"
#include "conv_weights.cl"
#include "nvidia_mma.cl"

#define ROW_WARPS (GROUP_SIZE / (32 * BLOCK_WARPS * DEPTH_WARPS))
// A lane's results: [ROW_BLOCKS][upper or lower 8 rows][BLOCKS].
#define RESULTS (2 * ROW_BLOCKS * BLOCKS)
#define OWN_RESULTS ((RESULTS + DEPTH_WARPS - 1) / DEPTH_WARPS)

// Eight columns of one step, for rows `upper` and `lower`.
INLINE float4 multiply_step(ARGS, const float4 upper, const float4 lower, const uint4 weights,
                            const float4 sum) {
#if HALF_PRODUCTS
  const uint4 a = (uint4)(pack_half2(upper.xy), pack_half2(lower.xy), pack_half2(upper.zw),
                          pack_half2(lower.zw));
  return mma_half(PASS_ARGS, a, weights.xy, sum);
#else
  const float4 a0 = (float4)(upper.x, lower.x, upper.y, lower.y);
  const float4 a1 = (float4)(upper.z, lower.z, upper.w, lower.w);
  const float4 high0 = leading_part(PASS_ARGS, a0), high1 = leading_part(PASS_ARGS, a1);
  float4 product = (float4)(0.0f);
#if HALF_WEIGHTS
  const float4 b = (float4)(unpack_half2(weights.x), unpack_half2(weights.y));
#else
  const float4 b = leading_part(PASS_ARGS, as_float4(weights)), b_rest = as_float4(weights) - b;
  product = mma_tf32(PASS_ARGS, high0, b_rest.xy, product);
  product = mma_tf32(PASS_ARGS, high1, b_rest.zw, product);
#endif
  product = mma_tf32(PASS_ARGS, a0 - high0, b.xy, product);
  product = mma_tf32(PASS_ARGS, a1 - high1, b.zw, product);
  product = mma_tf32(PASS_ARGS, high0, b.xy, product);
  product = mma_tf32(PASS_ARGS, high1, b.zw, product);
  return sum + product;
#endif
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int warp = DIV(LANE, 32), lane = MOD(LANE, 32), g = DIV(lane, 4), t = MOD(lane, 4);
  const int depth_warp = MOD(warp, DEPTH_WARPS);
  const int block_warp = MOD(DIV(warp, DEPTH_WARPS), BLOCK_WARPS);
  const int row_warp = DIV(warp, DEPTH_WARPS * BLOCK_WARPS);
  const int first_row = (DIV(tile, args.slice_tiles) * ROW_WARPS + row_warp) * 16 * ROW_BLOCKS + g;
  const int first_block = (MOD(tile, args.slice_tiles) * BLOCK_WARPS + block_warp) * BLOCKS;

  int4 windows[2 * ROW_BLOCKS];
#pragma unroll
  for (int r = 0; r < 2 * ROW_BLOCKS; ++r) windows[r] = window_of(PASS_ARGS, first_row + 8 * r);
  float4 sums[ROW_BLOCKS][BLOCKS][2];
#pragma unroll
  for (int j = 0; j < BLOCKS; ++j) {
    const float4 read = args.bias.Read(4 * (first_block + j) + t);
    const float4 bias = depth_warp == 0 ? read : (float4)(0.0f);
#pragma unroll
    for (int r = 0; r < ROW_BLOCKS; ++r) {
      sums[r][j][0] = bias.xyxy;
      sums[r][j][1] = bias.zwzw;
    }
  }

#pragma unroll 1
  for (int first_step = 0; first_step < args.steps; first_step += STEPS * DEPTH_WARPS) {
    uint4 weights[STEPS][BLOCKS][2];
    float4 inputs[STEPS][2 * ROW_BLOCKS];
#pragma unroll
    for (int i = 0; i < STEPS; ++i) {
      const int step = first_step + depth_warp * STEPS + i;
#pragma unroll
      for (int j = 0; j < BLOCKS; ++j) {
        const int block = (first_block + j) * args.steps + step;
#if HALF_WEIGHTS
#if NARROW_WEIGHTS
        const float8 w = READ_WEIGHTS(8, 32 * block + lane);  // Small integers are exact in half.
        weights[i][j][0] =
            (uint4)(pack_half2(w.s01), pack_half2(w.s23), pack_half2(w.s45), pack_half2(w.s67));
#else
        weights[i][j][0] = args.weights.Read(32 * block + lane);
#endif
        weights[i][j][1] = weights[i][j][0].zwzw;
#else
        weights[i][j][0] = args.weights.Read(64 * block + lane);
        weights[i][j][1] = args.weights.Read(64 * block + 32 + lane);
#endif
      }
#pragma unroll
      for (int r = 0; r < 2 * ROW_BLOCKS; ++r)
        inputs[i][r] = read_input(PASS_ARGS, windows[r], 4 * step + t);
    }
#pragma unroll
    for (int i = 0; i < STEPS; ++i) {
#pragma unroll
      for (int r = 0; r < ROW_BLOCKS; ++r) {
#pragma unroll
        for (int column = 0; column < 2 * BLOCKS; ++column) {
          sums[r][column / 2][column % 2] =
              multiply_step(PASS_ARGS, inputs[i][2 * r], inputs[i][2 * r + 1],
                            weights[i][column / 2][column % 2], sums[r][column / 2][column % 2]);
        }
      }
    }
  }

  float4 results[RESULTS];
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) {
    const float4 left = sums[i / BLOCKS / 2][i % BLOCKS][0];
    const float4 right = sums[i / BLOCKS / 2][i % BLOCKS][1];
    results[i] = i / BLOCKS % 2 ? (float4)(left.zw, right.zw) : (float4)(left.xy, right.xy);
  }
#if SPLIT_DEPTH
  // Each warp of a depth group totals every DEPTH_WARPS-th result of them all.
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) scratch[i * GROUP_SIZE + LANE] = results[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (depth_warp < RESULTS) {
#define OWN(i) min((i) * DEPTH_WARPS + depth_warp, RESULTS - 1)
#pragma unroll
    for (int i = 0; i < OWN_RESULTS; ++i) {
      const __local float4* shares = scratch + OWN(i) * GROUP_SIZE + LANE - 32 * depth_warp;
      results[i] = shares[0];
#pragma unroll
      for (int share = 1; share < DEPTH_WARPS; ++share) results[i] += shares[32 * share];
    }
    WRITE_RESULTS(OWN_RESULTS, results[i],
                  i * DEPTH_WARPS + depth_warp < RESULTS ? first_row + 8 * DIV(OWN(i), BLOCKS)
                                                         : INT_MAX,
                  4 * (first_block + MOD(OWN(i), BLOCKS)) + t);
  }
#else
  WRITE_RESULTS(RESULTS, results[i], first_row + 8 * (i / BLOCKS),
                4 * (first_block + i % BLOCKS) + t);
#endif
}
