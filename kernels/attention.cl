// softmax(queries x keys) x values, in float. The scores pass through linked code, such as a scale
// and a mask, and never reach global memory.
//
// A team takes ROWS queries of one matrix through the keys, a slice of keys to each member at a
// time. It keeps each query's peak so far, and scales its sums down when that rises. For the second
// product, the members are VALUE_LANES x KEY_LANES. KEYS_ACROSS: the keys are columns, and not
// rows.

#include "team_reduce.cl"

#define QUERIES (ROWS * TEAMS)
#define KEY_LANES (TEAM_SIZE / VALUE_LANES)
// The first row of a matrix of a tensor, which may be transposed: three batch axes, 0 innermost.
#define FIRST_ROW(batch, size0, size1, step0, step1, step2)                 \
  (MOD(batch, size0) * (step0) + MOD(DIV(batch, size0), size1) * (step1) + \
   DIV(DIV(batch, size0), size1) * (step2))
#define FOR_ROWS _Pragma("unroll") for (int r = 0; r < ROWS; ++r)

// The products of the team's queries with keys 4 s to 4 s + 3.
INLINE void multiply_keys(ARGS, const __local float4* queries, const int first_row, const int s,
                          float4* scores) {
  FOR_ROWS scores[r] = (float4)(0.0f);
#pragma unroll 4
  for (int k = 0; k < args.queries.Slices(); ++k) {
#if KEYS_ACROSS
    const int4 rows = first_row + slice_channels(k, args.queries.Channels()) * args.keys_row_step;
    const int slice = s;
#else
    const int4 rows = first_row + slice_channels(s, args.key_count) * args.keys_row_step;
    const int slice = k;
#endif
    const float4 x = args.keys.ReadRow(rows.x, slice), y = args.keys.ReadRow(rows.y, slice);
    const float4 z = args.keys.ReadRow(rows.z, slice), w = args.keys.ReadRow(rows.w, slice);
    FOR_ROWS {
      const float4 query = queries[k * QUERIES + r * TEAMS];
#if KEYS_ACROSS
      const int left = args.queries.Channels() - 4 * k;  // A key may be infinite, so no 0 * key.
      scores[r] += query.x * x;
      if (left > 1) scores[r] += query.y * y;
      if (left > 2) scores[r] += query.z * z;
      if (left > 3) scores[r] += query.w * w;
#else
      scores[r] += query.x * (float4)(x.x, y.x, z.x, w.x);
      scores[r] += query.y * (float4)(x.y, y.y, z.y, w.y);
      scores[r] += query.z * (float4)(x.z, y.z, z.z, w.z);
      scores[r] += query.w * (float4)(x.w, y.w, z.w, w.w);
#endif
    }
  }
}

// Adds this member's share of a turn's keys, whose weights all members have left in `weights`.
INLINE void multiply_values(ARGS, const __local float4* weights, const int first_row,
                            const int first_slice, float4* sums) {
  const int value_lane = MOD(MEMBER, VALUE_LANES), key_lane = DIV(MEMBER, VALUE_LANES);
#pragma unroll 4
  for (int i = 0; i < VALUE_LANES; ++i) {
    const int member = i * KEY_LANES + key_lane;
    const int4 keys = 4 * (first_slice + member) + (int4)(0, 1, 2, 3);
    const int4 rows = first_row + min(keys, (int4)(args.key_count - 1)) * args.values_row_step;
    const int4 exists = keys < args.key_count;
#pragma unroll
    for (int j = 0; j < VALUE_STEPS; ++j) {
      const int s = min(j * VALUE_LANES + value_lane, args.values.Slices() - 1);
      const float4 x = args.values.ReadRow(rows.x, s), y = args.values.ReadRow(rows.y, s);
      const float4 z = args.values.ReadRow(rows.z, s), w = args.values.ReadRow(rows.w, s);
      FOR_ROWS {
        const float4 weight = weights[r * GROUP_SIZE + member * TEAMS];
        if (exists.x) sums[r * VALUE_STEPS + j] += weight.x * x;
        if (exists.y) sums[r * VALUE_STEPS + j] += weight.y * y;
        if (exists.z) sums[r * VALUE_STEPS + j] += weight.z * z;
        if (exists.w) sums[r * VALUE_STEPS + j] += weight.w * w;
      }
    }
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  __local float4* weights = scratch + 2 * GROUP_SIZE + TEAM;  // [ROWS][TEAM_SIZE][TEAMS]
  __local float4* queries = weights + ROWS * GROUP_SIZE;      // [slice][ROWS][TEAMS]
  const int batch = DIV(tile, args.query_tiles);
  const int first_query = MOD(tile, args.query_tiles) * QUERIES + TEAM;
#define QUERY(r) min(first_query + (r) * TEAMS, args.query_count - 1)
  const int first_query_row = FIRST_ROW(batch, args.queries_size0, args.queries_size1,
                                        args.queries_step0, args.queries_step1, args.queries_step2);
  const int first_key_row = FIRST_ROW(batch, args.keys_size0, args.keys_size1, args.keys_step0,
                                      args.keys_step1, args.keys_step2);
  const int first_value_row = FIRST_ROW(batch, args.values_size0, args.values_size1,
                                        args.values_step0, args.values_step1, args.values_step2);
  for (int k = MEMBER; k < args.queries.Slices(); k += TEAM_SIZE) {
    FOR_ROWS queries[k * QUERIES + r * TEAMS] =
        args.queries.ReadRow(first_query_row + QUERY(r) * args.queries_row_step, k);
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // The running maximum is finite, so that keys masked with minus infinity get no weight.
  float4 peaks = (float4)(-FLT_MAX), totals = (float4)(0.0f);  // A lane for each query.
  float4 sums[ROWS * VALUE_STEPS];
#pragma unroll
  for (int i = 0; i < ROWS * VALUE_STEPS; ++i) sums[i] = (float4)(0.0f);
  const int key_slices = DIV(args.key_count + 3, 4);
#pragma unroll 1
  for (int first_slice = 0; first_slice < key_slices; first_slice += TEAM_SIZE) {
    const int s = min(first_slice + MEMBER, key_slices - 1);
    const int4 exists = 4 * (first_slice + MEMBER) + (int4)(0, 1, 2, 3) < args.key_count;
    float4 scores[ROWS];
    float own[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    multiply_keys(PASS_ARGS, queries, first_key_row, s, scores);
    FOR_ROWS {
      float4 score = scores[r];
      args.scores.Link(score, batch * args.query_count + QUERY(r), s);
      scores[r] = score = select((float4)(-INFINITY), args.beta < 0.0f ? -score : score, exists);
      own[r] = fmax(fmax(score.x, score.y), fmax(score.z, score.w));
    }
    const float4 earlier = peaks;
    peaks = fmax(peaks, (float4)(own[0], own[1], own[2], own[3]));
    peaks = reduce_team(PASS_ARGS, MAXIMUM, peaks, scratch);
    // As in softmax.cl, beta scales the distance from the maximum.
    const float4 decays = exp((earlier - peaks) * fabs(args.beta));
    FOR_ROWS {
      float4 weight = exp((scores[r] - lane_float(peaks, r)) * fabs(args.beta));
      if (args.beta == 0.0f) weight = select((float4)(0.0f), weight, exists);
      weights[r * GROUP_SIZE + MEMBER * TEAMS] = weight;
      own[r] = weight.x + weight.y + weight.z + weight.w;
#pragma unroll
      for (int j = 0; j < VALUE_STEPS; ++j) sums[r * VALUE_STEPS + j] *= lane_float(decays, r);
    }
    totals = totals * decays + (float4)(own[0], own[1], own[2], own[3]);
    barrier(CLK_LOCAL_MEM_FENCE);
    multiply_values(PASS_ARGS, weights, first_value_row, first_slice, sums);
  }
  totals = reduce_team(PASS_ARGS, SUM, totals, scratch);

#if SPLIT_KEYS
  // VALUE_STEPS is 1 here. The barriers of reduce_team have freed `weights`.
  FOR_ROWS weights[r * GROUP_SIZE + MEMBER * TEAMS] = sums[r];
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  if (MEMBER < VALUE_LANES) {
    const int first_row = FIRST_ROW(batch, args.result_size0, args.result_size1, args.result_step0,
                                    args.result_step1, args.result_step2);
#pragma unroll
    for (int i = 0; i < ROWS * VALUE_STEPS; ++i) {
      const int r = i / VALUE_STEPS, s = i % VALUE_STEPS * VALUE_LANES + MEMBER;
#pragma unroll 8
      for (int share = 1; share < KEY_LANES; ++share)
        sums[i] += weights[r * GROUP_SIZE + (share * VALUE_LANES + MEMBER) * TEAMS];
      if (first_query + r * TEAMS < args.query_count && s < args.dst.Slices()) {
        const int row = first_row + QUERY(r) * args.result_row_step;
        args.dst.WriteRow(sums[i] / lane_float(totals, r), row, s);
      }
    }
  }
}
