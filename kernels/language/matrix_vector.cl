// Multiplies one vector by matrices that matmul/decode_rows.cl reads, at the memory's speed.
//
// A unit is the UNIT_SLICES slices of a row that one read brings. DEPTH_LANES work items share a
// row, and take a unit each in each of `steps` steps. A team computes BATCH slices of the result.
// Its items hold ITEM_ROWS of each slice's four rows, and SLICE_LANES teams work side by side. That
// is a round, and a tile has several. The next step's weights are always on their way while one
// step is multiplied. If STAGED, the whole group first brings the vector into local memory. With
// SHUFFLES, SHUFFLE_LANES neighbours add their sums before those meet in local memory.
//
// The results of several matrices follow each other, unless the product is GATED: it is then
// ACTIVATE(first) * second. With NORM, the vector is first divided by its root mean square. With
// MERGES, it is the attention that merge_splits.cl puts together.

#if MERGES
#include "language/merge_splits.cl"
#endif

#if FLOAT_ROWS
#define UNIT float4
#define UNIT_SLICE(unit, j) (unit)
#elif HALF_ROWS
#define UNIT uint4
#define UNIT_SLICE(unit, j)                                  \
  (float4)(decode_halves(PASS_ARGS, (j) ? (unit).z : (unit).x), \
           decode_halves(PASS_ARGS, (j) ? (unit).w : (unit).y))
#else
#define FIRST_BIT(j) (4 * BITS * (j) % 32)
#define UNIT_SLICE(unit, j) decode_integers(PASS_ARGS, UNIT_WORD(unit, j), FIRST_BIT(j))
#if BITS * UNIT_SLICES == 32
#define UNIT uint4
#define UNIT_WORD(unit, j) lane_int(as_int4(unit), BITS * (j) / 8)
#elif BITS == 4
#define UNIT uint2
#define UNIT_WORD(unit, j) ((j) < 2 ? (unit).x : (unit).y)
#else
#define UNIT uint
#define UNIT_WORD(unit, j) (unit)
#endif
#endif
#if SUBNORMAL_WEIGHTS
#include "nvidia/subnormal_weights.cl"
#endif

#define ROW_UNITS (ROW_SLICES / UNIT_SLICES)
#define TEAMS_SIZE (SLICE_LANES * DEPTH_LANES)
#define DEPTH_LANE MOD(LANE, DEPTH_LANES)
#define TEAM DIV(LANE, 4 / ITEM_ROWS * DEPTH_LANES)
#define FIRST_ROW (MOD(DIV(LANE, DEPTH_LANES), 4 / ITEM_ROWS) * ITEM_ROWS)
#define ROUND_SLICES (BATCH / (1 + GATED) * SLICE_LANES)
// Each team sums its batch, and with NORM the squares of the vector too.
#define TEAM_SUMS (SLICE_LANES * (BATCH + NORM))
// Slice j of each unit lies in a row of its own, so that neighbouring items read neighbours.
#define STAGED_SLICE(unit, j) \
  scratch[TEAM_SUMS * (DEPTH_LANES + PARTS) + (j) * (ROW_UNITS + 2) + (unit)]
#if SHUFFLES
#define TEAM_PARTS (DEPTH_LANES / SHUFFLE_LANES)
#else
#define TEAM_PARTS PARTS
#endif
#define SUM_OF(v) (((v).x + (v).y) + ((v).z + (v).w))

// Start to read this item's units of its rows, for step number `turn` of all rounds.
INLINE void fetch_rows(ARGS, const int tile, const int turn, const int b, UNIT* units, uint* scales,
                       float* zero_points) {
  const int unit = min(MOD(turn, args.steps) * DEPTH_LANES + DEPTH_LANE, ROW_UNITS - 1);
  const int first_slice = (tile * args.rounds + DIV(turn, args.steps)) * ROUND_SLICES;
  const int slice = first_slice + (GATED ? 0 : b * SLICE_LANES) + TEAM;
#pragma unroll
  for (int r = 0; r < ITEM_ROWS; ++r) {
    // If no slice spans two matrices, an item's rows lie at constant offsets from its first.
    const int offset = WHOLE_SLICES ? r : 0;
    const int channel = WHOLE_SLICES ? 4 * min(slice, args.dst.Slices() - 1) + FIRST_ROW
                                     : min(4 * slice + FIRST_ROW + r, args.dst.Channels() - 1);
    const int line = channel + GATED * b * args.dst.Channels();
    const int m = (line >= args.second) + (line >= args.third);
    const int row = line - (m == 0 ? 0 : m == 1 ? args.second : args.third);
    units[r] = ((const __global UNIT*)ROWS_OF(m) + (row * ROW_UNITS + unit))[offset * ROW_UNITS];
#if SCALED
    scales[r] = (SCALE_BITS(m) + BLOCK_INDEX(row, UNIT_SLICES * unit))[offset * ROW_BLOCK_COUNT];
#endif
#if ZERO_POINTS
    zero_points[r] = ZERO_POINTS_OF(m)[BLOCK_INDEX(row + offset, UNIT_SLICES * unit)];
#endif
  }
}

INLINE void read_gains(ARGS, const int step, float4* gains) {
  const int unit = min(step * DEPTH_LANES + DEPTH_LANE, ROW_UNITS - 1);
#pragma unroll
  for (int j = 0; j < UNIT_SLICES; ++j) {
#if HAS_GAIN
    gains[j] = args.gain.Read(UNIT_SLICES * unit + j);
#else
    gains[j] = (float4)(1.0f);
#endif
  }
}

INLINE float4 read_vector(ARGS, const int s) {
#if MERGES
  return merged_slice(PASS_ARGS, DIV(s, args.src.Slices() - 1), MOD(s, args.src.Slices() - 1));
#else
  return args.src.ReadRow(0, s);
#endif
}

// Multiply `inputs`, which hold the gains, by a step's unit of the vector. Return its squares.
INLINE float4 read_inputs(ARGS, const int step, float4* inputs, __local float4* scratch) {
  const int any_unit = step * DEPTH_LANES + DEPTH_LANE, unit = min(any_unit, ROW_UNITS - 1);
  float4 squares = (float4)(0.0f);
#pragma unroll
  for (int j = 0; j < UNIT_SLICES; ++j) {
    float4 x = STAGED ? STAGED_SLICE(unit, j) : read_vector(PASS_ARGS, UNIT_SLICES * unit + j);
    x = any_unit == unit ? x : (float4)(0.0f);
    squares += x * x;
    inputs[j] *= x;
  }
#if SUBNORMAL_WEIGHTS
  scale_for_subnormals(PASS_ARGS, inputs);
#endif
  return squares;
}

INLINE float multiply_unit(ARGS, const UNIT unit, const uint scale, const float zero_point,
                           const float4* inputs) {
#if SUBNORMAL_WEIGHTS
  const float sum = multiply_subnormals(PASS_ARGS, unit, ZERO_POINTS ? zero_point : 0.0f, inputs);
#else
  float4 terms = (float4)(0.0f);
#pragma unroll
  for (int j = 0; j < UNIT_SLICES; ++j)
    terms += (UNIT_SLICE(unit, j) - (ZERO_POINTS ? zero_point : 0.0f)) * inputs[j];
  const float sum = SUM_OF(terms);
#endif
#if SCALED
  return sum * DECODE_SCALE(scale);
#else
  return sum;
#endif
}

INLINE float4 team_sum(ARGS, const __local float4* parts, const int b, const int team) {
  float4 sum = (float4)(0.0f);
#pragma unroll
  for (int i = 0; i < TEAM_PARTS; ++i) sum += parts[(b * SLICE_LANES + team) * TEAM_PARTS + i];
  return sum;
}

INLINE void write_result(ARGS, const __local float4* parts, const int index, const int slice) {
  const int team = MOD(index, SLICE_LANES);
  float factor = 1.0f;
#if NORM
  const float4 squares = team_sum(PASS_ARGS, parts, BATCH, team);
#if SHUFFLES
  factor = rsqrt(squares.x / (float)DEPTH + args.epsilon);
#else
  factor = rsqrt(SUM_OF(squares) / (float)DEPTH + args.epsilon);
#endif
#endif
  float4 result = team_sum(PASS_ARGS, parts, DIV(index, SLICE_LANES), team) * factor;
#if HAS_BIAS
  result += args.bias.Read(slice);
#endif
#if GATED
  result = ACTIVATE(result) * (team_sum(PASS_ARGS, parts, 1, team) * factor);
#endif
  args.dst.WriteRow(result, 0, slice);
}

#if SHUFFLES
// Add the neighbours' values, and store them as an element of a part of the team's sum number b.
INLINE void share_sum(ARGS, float sum, const int b, const int element, const bool is_stored,
                      __local float4* scratch) {
#pragma unroll
  for (int mask = 1; mask < SHUFFLE_LANES; mask *= 2) {
    float other;
    EXCHANGE(other, sum, mask, SHUFFLE_SPACE);
    sum += other;
  }
  const int part = (b * SLICE_LANES + TEAM) * TEAM_PARTS + DIV(DEPTH_LANE, SHUFFLE_LANES);
  if (is_stored && MOD(LANE, SHUFFLE_LANES) == 0) ((__local float*)(scratch + part))[element] = sum;
}
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
#if SHUFFLES
  __local float4* parts = scratch;
#else
  __local float4* parts = scratch + TEAM_SUMS * DEPTH_LANES;
#endif
  const bool is_active = TEAM < SLICE_LANES;
  UNIT units[BATCH][ITEM_ROWS];
  uint scales[BATCH][ITEM_ROWS] = {{0}};
  float zero_points[BATCH][ITEM_ROWS] = {{0.0f}};
  float4 inputs[UNIT_SLICES + SUBNORMAL_WEIGHTS], squares;
  if (is_active) {
#pragma unroll
    for (int b = 0; b < BATCH; ++b)
      fetch_rows(PASS_ARGS, tile, 0, b, units[b], scales[b], zero_points[b]);
    if (ONE_STEP) read_gains(PASS_ARGS, 0, inputs);
  }
  AWAIT_INPUTS;
#if STAGED
#pragma unroll 4
  for (int first = 0; first < ROW_SLICES; first += GROUP_SIZE) {
    const int s = first + LANE;
    if (s < ROW_SLICES)
      STAGED_SLICE(DIV(s, UNIT_SLICES), MOD(s, UNIT_SLICES)) = read_vector(PASS_ARGS, s);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  if (is_active && ONE_STEP) squares = read_inputs(PASS_ARGS, 0, inputs, scratch);

#pragma unroll 1
  for (int turn = 0; turn < args.rounds * args.steps; turn += args.steps) {
#if SHUFFLES
    float sums[BATCH][ITEM_ROWS] = {{0.0f}};
    if (is_active) {
#else
    if (is_active) {
      float sums[BATCH][ITEM_ROWS] = {{0.0f}};
#endif
      if (!ONE_STEP) squares = (float4)(0.0f);
#pragma unroll 1
      for (int step = 0; step < args.steps; ++step) {
        if (!ONE_STEP) {
          read_gains(PASS_ARGS, step, inputs);
          squares += read_inputs(PASS_ARGS, step, inputs, scratch);
        }
#pragma unroll
        for (int b = 0; b < BATCH; ++b) {
#pragma unroll
          for (int r = 0; r < ITEM_ROWS; ++r)
            sums[b][r] +=
                multiply_unit(PASS_ARGS, units[b][r], scales[b][r], zero_points[b][r], inputs);
          if (turn + step + 1 < args.rounds * args.steps)
            fetch_rows(PASS_ARGS, tile, turn + step + 1, b, units[b], scales[b], zero_points[b]);
        }
      }
#if SHUFFLES
    }
    if (args.rounds > 1) barrier(CLK_LOCAL_MEM_FENCE);  // The round before has read its parts.
#pragma unroll
    for (int i = 0; i < BATCH * ITEM_ROWS; ++i) {
      const int b = i / ITEM_ROWS, r = i % ITEM_ROWS;
      share_sum(PASS_ARGS, sums[b][r], b, FIRST_ROW + r, is_active, scratch);
    }
#if NORM
    share_sum(PASS_ARGS, is_active ? SUM_OF(squares) : 0.0f, BATCH, 0, is_active && !FIRST_ROW,
              scratch);
#endif
#else
      __local float4* own = scratch + TEAM * DEPTH_LANES + DEPTH_LANE;
#pragma unroll
      for (int b = 0; b < BATCH; ++b) {
#if ITEM_ROWS == 4
        own[b * TEAMS_SIZE] = (float4)(sums[b][0], sums[b][1], sums[b][2], sums[b][3]);
#else
#pragma unroll
        for (int r = 0; r < ITEM_ROWS; ++r)
          ((__local float*)(own + b * TEAMS_SIZE))[FIRST_ROW + r] = sums[b][r];
#endif
      }
      if (NORM && FIRST_ROW == 0) own[BATCH * TEAMS_SIZE] = squares;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    // A team's sums meet in two levels: in PARTS parts, and then in the item that writes them.
    for (int part = LANE; part < TEAM_SUMS * PARTS; part += GROUP_SIZE) {
      const __local float4* shares = scratch + DIV(part, PARTS) * DEPTH_LANES;
      float4 sum = (float4)(0.0f);
#pragma unroll
      for (int i = 0; i < DEPTH_LANES; i += PARTS) {
        if (i + MOD(part, PARTS) < DEPTH_LANES) sum += shares[i + MOD(part, PARTS)];
      }
      parts[part] = sum;
    }
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int index = LANE; index < ROUND_SLICES; index += GROUP_SIZE) {
      const int slice = (tile * args.rounds + DIV(turn, args.steps)) * ROUND_SLICES + index;
      if (slice < args.dst.Slices()) write_result(PASS_ARGS, parts, index, slice);
    }
  }
}
