// One sub-group's product on a matrix unit, with operands read straight into registers.
//
// It sums ROW_BLOCKS x BLOCKS tiles over its share of the depth, which DEPTH_SPLIT sub-groups
// divide. Packed weights: [block][step] fragments.
//
// With PAIRED_READS, a lane reads two neighbouring slices at once, which halves the cache lines
// that a step touches. Of two steps, the first then takes the even slices and the second the odd
// ones, and the host has packed the weights in that order.
//
// INTEGERS are multiplied as they are stored. With WEIGHTS_OFFSET, the sum of each row of the input
// then subtracts the weights' zero point.

#define OWN_ROWS (ROW_BLOCKS * LANE_ROWS)
#define OWN_SLICES (BLOCKS * LANE_RESULTS)
#define RESULTS (OWN_ROWS * OWN_SLICES)
#define TILE_SUMS (LANE_ROWS * LANE_RESULTS)

// Compute the sub-group's tiles. `cursors` locate this lane's OWN_ROWS rows, and `results` gets
// OWN_SLICES slices of each. An idle sub-group only takes part in the wait for inputs.
INLINE void multiply_blocks(ARGS, const int4* cursors, const int matrix, const int first_block,
                            const int share, const bool is_idle, __local float4* scratch,
                            args.dst::type* results) {
  args.dst::type sums[ROW_BLOCKS][BLOCKS][TILE_SUMS];
#pragma unroll
  for (int j = 0; j < OWN_SLICES; ++j) {
    const args.dst::type bias = read_bias(PASS_ARGS, 4 * first_block + OWN_RESULT(j));
#pragma unroll
    for (int r = 0; r < OWN_ROWS; ++r) {
      sums[r / LANE_ROWS][j / LANE_RESULTS][r % LANE_ROWS * LANE_RESULTS + j % LANE_RESULTS] =
          share == 0 ? bias : args.dst::zero_value;
    }
  }
#if WEIGHTS_OFFSET
  uint ones[FRAGMENT_WORDS];
  int4 row_sums[ROW_BLOCKS][TILE_SUMS];
#pragma unroll
  for (int i = 0; i < FRAGMENT_WORDS; ++i) ones[i] = 0x01010101u;
#pragma unroll
  for (int i = 0; i < ROW_BLOCKS * TILE_SUMS; ++i) row_sums[i / TILE_SUMS][i % TILE_SUMS] = 0;
#endif

#pragma unroll 1
  for (int first_step = 0; first_step < args.steps; first_step += STEPS * DEPTH_SPLIT) {
    uint weights[STEPS][BLOCKS][FRAGMENT_WORDS];
    UNIT_INPUT inputs[STEPS][OWN_ROWS * LANE_INPUTS];
#pragma unroll
    for (int i = 0; i < STEPS; ++i) {
      const int step = first_step + share * STEPS + i;
#pragma unroll
      for (int j = 0; j < BLOCKS; ++j) {
        read_weight_fragment(PASS_ARGS, (first_block + j) * args.steps + step, matrix, step,
                             first_block + j, weights[i][j]);
      }
    }
#if PACKED_WEIGHTS
    AWAIT_INPUTS;
#endif
    if (is_idle) return;
#if PAIRED_READS
#pragma unroll
    for (int i = 0; i < STEPS; i += 2) {
      const int step = first_step + share * STEPS + i;
#pragma unroll
      for (int n = 0; n < OWN_ROWS * LANE_INPUTS; ++n) {
        const int k = 4 * step + 2 * OWN_INPUT(n % LANE_INPUTS);
        const uint4 pair = read_input(PASS_ARGS, cursors[n / LANE_INPUTS], k);
        inputs[i][n] = pair.lo;
        inputs[i + 1][n] = pair.hi;
      }
    }
#else
#pragma unroll
    for (int i = 0; i < STEPS; ++i) {
      const int step = first_step + share * STEPS + i;
#pragma unroll
      for (int n = 0; n < OWN_ROWS * LANE_INPUTS; ++n) {
        inputs[i][n] =
            read_input(PASS_ARGS, cursors[n / LANE_INPUTS], 4 * step + OWN_INPUT(n % LANE_INPUTS));
      }
    }
#endif
#pragma unroll
    for (int i = 0; i < STEPS; ++i) {
#pragma unroll
      for (int r = 0; r < ROW_BLOCKS; ++r) {
        const UNIT_INPUT* tile_inputs = inputs[i] + r * LANE_ROWS * LANE_INPUTS;
#pragma unroll
        for (int j = 0; j < BLOCKS; ++j)
          multiply_tile(PASS_ARGS, tile_inputs, weights[i][j], sums[r][j], scratch);
#if WEIGHTS_OFFSET
        multiply_tile(PASS_ARGS, tile_inputs, ones, row_sums[r], scratch);
#endif
      }
    }
  }

#pragma unroll
  for (int i = 0; i < RESULTS; ++i) {
    const int r = i / OWN_SLICES, j = i % OWN_SLICES, first_sum = r % LANE_ROWS * LANE_RESULTS;
    results[i] = sums[r / LANE_ROWS][j / LANE_RESULTS][first_sum + j % LANE_RESULTS];
#if WEIGHTS_OFFSET
    // Use unsigned arithmetic, since only the difference is known to fit.
    const uint row_sum = row_sums[r / LANE_ROWS][first_sum].x;
    results[i] = as_int4(as_uint4(results[i]) - row_sum * (uint)args.weights_zero_point);
#endif
  }
}
