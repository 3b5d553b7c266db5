// softmax(queries x keys) x values, in float. The scores never reach global memory.
//
// A reduction group takes ROWS queries of one matrix through the keys, with a slice of keys for
// each of its work items at a time. It keeps each query's running maximum, and scales the sums down
// when that rises (an online softmax). For the second product, its work items are VALUE_LANES x
// KEY_LANES. With HALF_SUMS that product is in half arithmetic, since its weights are at most one.

#include "matmul/attention_operands.cl"
#include "matmul/multiply.cl"
#include "lib/group_reduce.cl"

#define QUERIES (ROWS * REDUCE_GROUPS)
#define KEY_LANES (REDUCE_LANES / VALUE_LANES)
#define FOR_ROWS _Pragma("unroll") for (int r = 0; r < ROWS; ++r)

// Multiply the group's queries by the keys of slice s.
INLINE void multiply_keys(ARGS, const __local float4* queries, const int first_row, const int s,
                          float4* scores) {
  FOR_ROWS scores[r] = (float4)(0.0f);
#if LIMITS_UNROLLING
#pragma unroll 1
#else
#pragma unroll 4
#endif
  for (int k = 0; k < args.queries.Slices(); ++k) {
    float4 keys[4];
    READ_TENSOR_BLOCK(keys, float4, read_keys, KEYS_TRANSPOSED, first_row, k, s);
    const int channels = KEYS_TRANSPOSED ? 4 : args.queries.Channels() - 4 * k;
    FOR_ROWS {
      const float4 query = queries[k * QUERIES + r * REDUCE_GROUPS];
      MULTIPLY_CHANNELS(scores[r], query, keys, channels);
    }
  }
}

// Add this work item's part of weights x values, from the softmax weights in local memory.
#if HALF_SUMS
#define SHARED_WEIGHT(weight) as_float4((uint4)(pack_half4(weight), 0, 0))

INLINE void multiply_values(ARGS, const __local float4* weights, const int first_row,
                            const int first_slice, float4* sums) {
  const int value_lane = MOD(REDUCE_LANE, VALUE_LANES), key_lane = DIV(REDUCE_LANE, VALUE_LANES);
  DECLARE_RUN(ROWS * VALUE_STEPS);
#if LIMITS_UNROLLING
#pragma unroll 1
#else
#pragma unroll 2
#endif
  for (int i = 0; i < VALUE_LANES; ++i) {
    const int lane = i * KEY_LANES + key_lane, k = first_slice + lane;
#pragma unroll
    for (int j = 0; j < VALUE_STEPS; ++j) {
      const int s = min(j * VALUE_LANES + value_lane, args.values.Slices() - 1);
      uint2 values[4];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int key = min(4 * k + n, args.key_count - 1);
        values[n] = args.values.ReadRowHalves(first_row + key * args.values_row_step, s);
      }
      FOR_ROWS {
        const uint2 weight = as_uint4(weights[r * GROUP_SIZE + lane * REDUCE_GROUPS]).xy;
        run[r * VALUE_STEPS + j] = multiply_halves(PASS_ARGS, run[r * VALUE_STEPS + j], weight,
                                                   values, args.key_count - 4 * k);
      }
    }
    END_RUN_AFTER(i, VALUE_LANES, 1, sums, ROWS * VALUE_STEPS);
  }
}
#else
#define SHARED_WEIGHT(weight) weight

INLINE void multiply_values(ARGS, const __local float4* weights, const int first_row,
                            const int first_slice, float4* sums) {
  const int value_lane = MOD(REDUCE_LANE, VALUE_LANES), key_lane = DIV(REDUCE_LANE, VALUE_LANES);
#if LIMITS_UNROLLING
#pragma unroll 1
#else
#pragma unroll 4
#endif
  for (int i = 0; i < VALUE_LANES; ++i) {
    const int lane = i * KEY_LANES + key_lane, k = first_slice + lane;
#pragma unroll
    for (int j = 0; j < VALUE_STEPS; ++j) {
      float4 values[4];
      READ_TENSOR_BLOCK(values, float4, read_values, false, first_row, k,
                        j * VALUE_LANES + value_lane);
      FOR_ROWS {
        const float4 weight = weights[r * GROUP_SIZE + lane * REDUCE_GROUPS];
        MULTIPLY_CHANNELS(sums[r * VALUE_STEPS + j], weight, values, args.key_count - 4 * k);
      }
    }
  }
}
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  // weights is [ROWS][REDUCE_LANES][REDUCE_GROUPS], and queries [slice][ROWS][REDUCE_GROUPS].
  __local float4* weights = scratch + 2 * GROUP_SIZE + REDUCE_GROUP;
  __local float4* queries = weights + ROWS * GROUP_SIZE;
  const int batch = DIV(tile, args.query_tiles);
  const int first_query = MOD(tile, args.query_tiles) * QUERIES + REDUCE_GROUP;
#define QUERY(r) min(first_query + (r) * REDUCE_GROUPS, args.query_count - 1)
  const int first_query_row = QUERIES_AT(batch), first_key_row = KEYS_AT(batch);
  const int first_value_row = VALUES_AT(batch);

  for (int k = REDUCE_LANE; k < args.queries.Slices(); k += REDUCE_LANES) {
    FOR_ROWS queries[k * QUERIES + r * REDUCE_GROUPS] =
        args.queries.ReadRow(first_query_row + QUERY(r) * args.queries_row_step, k);
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // The running maximum is finite, so that keys masked with minus infinity get no weight.
  float4 maxima = (float4)(-FLT_MAX), totals = (float4)(0.0f);  // A lane for each query.
  float4 sums[ROWS * VALUE_STEPS];
#pragma unroll
  for (int i = 0; i < ROWS * VALUE_STEPS; ++i) sums[i] = (float4)(0.0f);
  const int key_slices = DIV(args.key_count + 3, 4);
#pragma unroll 1
  for (int first_slice = 0; first_slice < key_slices; first_slice += REDUCE_LANES) {
    const int s = first_slice + REDUCE_LANE;
    float4 scores[ROWS];
    float own[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    multiply_keys(PASS_ARGS, queries, first_key_row, s, scores);
    FOR_ROWS {
      const float4 score = scores[r] = finish_scores(PASS_ARGS, scores[r], batch, QUERY(r), s);
      own[r] = fmax(fmax(score.x, score.y), fmax(score.z, score.w));
    }
    const float4 earlier = maxima;
    maxima = fmax(maxima, (float4)(own[0], own[1], own[2], own[3]));
    maxima = reduce_lanes(PASS_ARGS, MAXIMUM, maxima, scratch);
    const float4 decays = weight_at(PASS_ARGS, earlier - maxima);
    FOR_ROWS {
      const float4 weight = weight_at(PASS_ARGS, scores[r] - lane_float(maxima, r));
      weights[r * GROUP_SIZE + REDUCE_LANE * REDUCE_GROUPS] = SHARED_WEIGHT(weight);
      own[r] = weight.x + weight.y + weight.z + weight.w;
#pragma unroll
      for (int j = 0; j < VALUE_STEPS; ++j) sums[r * VALUE_STEPS + j] *= lane_float(decays, r);
    }
    totals = totals * decays + (float4)(own[0], own[1], own[2], own[3]);
    barrier(CLK_LOCAL_MEM_FENCE);
    multiply_values(PASS_ARGS, weights, first_value_row, first_slice, sums);
  }
  totals = reduce_lanes(PASS_ARGS, SUM, totals, scratch);

#if SPLIT_KEYS
  // VALUE_STEPS is 1 here. A barrier in reduce_lanes has freed `weights`.
  FOR_ROWS weights[r * GROUP_SIZE + REDUCE_LANE * REDUCE_GROUPS] = sums[r];
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  if (REDUCE_LANE < VALUE_LANES) {
    const int first_row = RESULT_AT(batch);
#pragma unroll
    for (int i = 0; i < ROWS * VALUE_STEPS; ++i) {
      const int r = i / VALUE_STEPS, s = i % VALUE_STEPS * VALUE_LANES + REDUCE_LANE;
#pragma unroll 8
      for (int share = 1; share < KEY_LANES; ++share)
        sums[i] += weights[r * GROUP_SIZE + (share * VALUE_LANES + REDUCE_LANE) * REDUCE_GROUPS];
      if (first_query + r * REDUCE_GROUPS < args.query_count && s < args.dst.Slices()) {
        const int row = first_row + QUERY(r) * args.result_row_step;
        args.dst.WriteRow(sums[i] / lane_float(totals, r), row, s);
      }
    }
  }
}
