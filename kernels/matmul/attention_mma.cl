// softmax(queries x keys) x values on a matrix unit (flash attention).
//
// A sub-group takes 16 ROW_BLOCKS queries through the keys, 16 KEY_BLOCKS at a time, with an online
// softmax. The scores stay in the registers that the second product reads, and the sub-group makes
// VALUE_BLOCKS blocks of the result's channels. KEY_SPLIT sub-groups share the keys of the same
// queries, and merge their sums at the end. If STAGED, the group reads each fragment of keys and
// values once, a step ahead, and its sub-groups share it through local memory.
//
// The operands come from attention_operands.cl, or from language/cached_operands.cl.

#include "matmul/epilogue.cl"

#define OWN_ROWS (ROW_BLOCKS * LANE_ROWS)
#define TILE_SUMS (LANE_ROWS * LANE_RESULTS)
#define OWN_SLICES (VALUE_BLOCKS * LANE_RESULTS)
#define QUERY_SPLIT (SUB_GROUPS / KEY_SPLIT)
#define FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
// Slice j of row r in an array of [row block][block] tiles.
#define AT(tiles, r, j)                       \
  tiles[(r) / LANE_ROWS][(j) / LANE_RESULTS] \
       [(r) % LANE_ROWS * LANE_RESULTS + (j) % LANE_RESULTS]
// Combines `value` over the lanes that hold the same row.
#define ACROSS_ROW(value, combine)                                                     \
  _Pragma("unroll") for (int mask = 1; mask < SUB_GROUP_SIZE; mask *= 2)               \
    if (LANE_ROW(mask) == 0)                                                           \
      value = combine(value, exchange_lanes(PASS_ARGS, value, mask, scratch))
#define ADD(a, b) ((a) + (b))

INLINE void read_queries(ARGS, const int* rows, const int step, OPERAND* queries) {
  FOR(n, OWN_ROWS * LANE_INPUTS) {
    const int k = 4 * step + OWN_INPUT(n % LANE_INPUTS);
    const bool exists = DEPTH_SLICES % 4 == 0 || k < DEPTH_SLICES;
    const OPERAND query = READ_QUERIES(rows[n / LANE_INPUTS], exists ? k : 0);
    queries[n] = exists ? query : (OPERAND)(0);
  }
}

#if STAGED
// A step's fragments are numbered [key block][step of the depth], then [key block][value block].
#define KEY_FRAGMENTS (KEY_SPLIT * KEY_BLOCKS * STEPS)
#define VALUE_FRAGMENTS (KEY_SPLIT * KEY_BLOCKS * VALUE_BLOCKS)
#define KEY_LOADS ((KEY_FRAGMENTS + SUB_GROUPS - 1) / SUB_GROUPS)
#define VALUE_LOADS ((VALUE_FRAGMENTS + SUB_GROUPS - 1) / SUB_GROUPS)
#define STAGED_CHUNK(number, chunk)          \
  ((__local uint4*)scratch + UNIT_SCRATCH) \
      [((number) * (FRAGMENT_WORDS / 4) + (chunk)) * SUB_GROUP_SIZE + UNIT_LANE]

// Read this sub-group's part of the fragments of the step that begins at key block `start`.
INLINE void fetch_fragments(ARGS, const MATRIX key_matrix, const MATRIX value_matrix,
                            const int start, const int first_block, uint* fetched) {
  FOR(i, KEY_LOADS) {
    const int number = i * SUB_GROUPS + SUB_GROUP;
    uint* keys = fetched + i * FRAGMENT_WORDS;
    if (number < KEY_FRAGMENTS)
      READ_TENSOR_FRAGMENT(keys, read_keys, KEYS_TRANSPOSED, key_matrix, MOD(number, STEPS),
                           start + DIV(number, STEPS));
  }
  FOR(i, VALUE_LOADS) {
    const int number = i * SUB_GROUPS + SUB_GROUP;
    uint* values = fetched + (KEY_LOADS + i) * FRAGMENT_WORDS;
    if (number < VALUE_FRAGMENTS)
      READ_TENSOR_FRAGMENT(values, read_values, VALUES_TRANSPOSED, value_matrix,
                           start + DIV(number, VALUE_BLOCKS),
                           first_block + MOD(number, VALUE_BLOCKS));
  }
}

INLINE void stage_fragments(ARGS, const uint* fetched, __local float4* scratch) {
  FOR(i, KEY_LOADS + VALUE_LOADS) {
    const bool is_key = i < KEY_LOADS;
    const int number = (is_key ? i : i - KEY_LOADS) * SUB_GROUPS + SUB_GROUP;
    if (number < (is_key ? KEY_FRAGMENTS : VALUE_FRAGMENTS)) {
      FOR(chunk, FRAGMENT_WORDS / 4) {
        const uint* words = fetched + i * FRAGMENT_WORDS + 4 * chunk;
        STAGED_CHUNK(number + (is_key ? 0 : KEY_FRAGMENTS), chunk) =
            (uint4)(words[0], words[1], words[2], words[3]);
      }
    }
  }
}

INLINE void read_staged(ARGS, const int number, __local float4* scratch, uint* fragment) {
  FOR(chunk, FRAGMENT_WORDS / 4) {
    const uint4 words = STAGED_CHUNK(number, chunk);
    fragment[4 * chunk] = words.x;
    fragment[4 * chunk + 1] = words.y;
    fragment[4 * chunk + 2] = words.z;
    fragment[4 * chunk + 3] = words.w;
  }
}
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int share = MOD(SUB_GROUP, KEY_SPLIT), query_tile = DIV(tile, args.value_tiles);
  const int first_block = MOD(tile, args.value_tiles) * VALUE_BLOCKS;
  const int batch = DIV(query_tile, args.query_tiles);
  // Spare sub-groups take queries past the end, and so write nothing.
  const int line = DIV(SUB_GROUP, KEY_SPLIT);
  const bool is_spare = SUB_GROUPS % KEY_SPLIT && line == QUERY_SPLIT;
  const int first_query =
      is_spare ? args.query_count
               : (MOD(query_tile, args.query_tiles) * QUERY_SPLIT + line) * 16 * ROW_BLOCKS;
  const int tile_queries = QUERY_SPLIT * 16 * ROW_BLOCKS;
  const int2 visible = visible_keys(PASS_ARGS, MOD(query_tile, args.query_tiles) * tile_queries,
                                    tile_queries, scratch);
  const MATRIX key_matrix = KEY_MATRIX(batch, visible), value_matrix = VALUE_MATRIX(batch, visible);

  int rows[OWN_ROWS];
  float maxima[OWN_ROWS], totals[OWN_ROWS];
  float4 sums[ROW_BLOCKS][VALUE_BLOCKS][TILE_SUMS];
  FOR(r, OWN_ROWS) {
    const int query = min(first_query + OWN_ROW(r), args.query_count - 1);
    rows[r] = QUERIES_AT(batch) + query * args.queries_row_step;
    // The running maximum is finite, so that keys masked with minus infinity get no weight.
    maxima[r] = -FLT_MAX;
    totals[r] = 0.0f;
    FOR(j, OWN_SLICES) AT(sums, r, j) = (float4)(0.0f);
  }
#if HOLD_QUERIES
  OPERAND held[STEPS][OWN_ROWS * LANE_INPUTS];
  FOR(step, STEPS) read_queries(PASS_ARGS, rows, step, held[step]);
#endif

#if STAGED
  uint fetched[(KEY_LOADS + VALUE_LOADS) * FRAGMENT_WORDS];
  fetch_fragments(PASS_ARGS, key_matrix, value_matrix, DIV(visible.x, 16), first_block, fetched);
#endif

#pragma unroll 1
  for (int start = DIV(visible.x, 16); 16 * start < visible.y; start += KEY_SPLIT * KEY_BLOCKS) {
#if STAGED
    barrier(CLK_LOCAL_MEM_FENCE);
    stage_fragments(PASS_ARGS, fetched, scratch);
    barrier(CLK_LOCAL_MEM_FENCE);
    fetch_fragments(PASS_ARGS, key_matrix, value_matrix, start + KEY_SPLIT * KEY_BLOCKS,
                    first_block, fetched);
#endif
    if (is_spare && !UNIT_SCRATCH) continue;  // A unit that has barriers needs every sub-group.
    const int first_key_block = start + share * KEY_BLOCKS;
    float4 scores[ROW_BLOCKS][KEY_BLOCKS][TILE_SUMS];
    FOR(r, OWN_ROWS) FOR(j, KEY_BLOCKS * LANE_RESULTS) AT(scores, r, j) = (float4)(0.0f);
#if HOLD_QUERIES
    FOR(step, STEPS) {
      const OPERAND* queries = held[step];
#else
#if LIMITS_UNROLLING
#pragma unroll 1
#else
#pragma unroll 2
#endif
    for (int step = 0; step < STEPS; ++step) {
      OPERAND queries[OWN_ROWS * LANE_INPUTS];
      read_queries(PASS_ARGS, rows, step, queries);
#endif
      FOR(j, KEY_BLOCKS) {
        uint keys[FRAGMENT_WORDS];
#if STAGED
        read_staged(PASS_ARGS, (share * KEY_BLOCKS + j) * STEPS + step, scratch, keys);
#else
        READ_TENSOR_FRAGMENT(keys, read_keys, KEYS_TRANSPOSED, key_matrix, step,
                             first_key_block + j);
#endif
        FOR(r, ROW_BLOCKS)
          multiply_tile(PASS_ARGS, queries + r * LANE_ROWS * LANE_INPUTS, keys, scores[r][j],
                        scratch);
      }
    }

    FOR(r, OWN_ROWS) {
      float maximum = maxima[r];
      FOR(j, KEY_BLOCKS * LANE_RESULTS) {
        const float4 score = AT(scores, r, j) =
            FINISH_SCORES(AT(scores, r, j), batch, first_query + OWN_ROW(r),
                          4 * first_key_block + OWN_RESULT(j), visible);
        maximum = fmax(maximum, fmax(fmax(score.x, score.y), fmax(score.z, score.w)));
      }
      ACROSS_ROW(maximum, fmax);
      const float decay = weight_at(PASS_ARGS, (float4)(maxima[r] - maximum)).x;
      maxima[r] = maximum;
      totals[r] *= decay;
      FOR(j, OWN_SLICES) AT(sums, r, j) *= decay;
      FOR(j, KEY_BLOCKS * LANE_RESULTS) {
        const float4 weight = AT(scores, r, j) = weight_at(PASS_ARGS, AT(scores, r, j) - maximum);
        totals[r] += (weight.x + weight.y) + (weight.z + weight.w);
      }
    }

    FOR(i, KEY_BLOCKS) {
#if TRADES_SCORES
      // Two lanes have the even and the odd slices of a row's scores, and both need all four.
      OPERAND weights[ROW_BLOCKS][2 * TILE_SUMS];
      FOR(r, ROW_BLOCKS) FOR(n, TILE_SUMS) {
        const uint2 own = pack_half4(scores[r][i][n]);
        const float x = exchange_lanes(PASS_ARGS, as_float(own.x), SUB_GROUP_SIZE / 2, scratch);
        const float y = exchange_lanes(PASS_ARGS, as_float(own.y), SUB_GROUP_SIZE / 2, scratch);
        const uint2 other = as_uint2((float2)(x, y));
        weights[r][2 * n] = LANE_RESULT(UNIT_LANE) ? other : own;
        weights[r][2 * n + 1] = LANE_RESULT(UNIT_LANE) ? own : other;
      }
#elif HALF_PRODUCTS
      OPERAND weights[ROW_BLOCKS][TILE_SUMS];
      FOR(r, ROW_BLOCKS) FOR(n, TILE_SUMS) weights[r][n] = pack_half4(scores[r][i][n]);
#else
      OPERAND weights[ROW_BLOCKS][TILE_SUMS];
      FOR(r, ROW_BLOCKS) FOR(n, TILE_SUMS) weights[r][n] = scores[r][i][n];
#endif
      FOR(j, VALUE_BLOCKS) {
        uint values[FRAGMENT_WORDS];
#if STAGED
        read_staged(PASS_ARGS, KEY_FRAGMENTS + (share * KEY_BLOCKS + i) * VALUE_BLOCKS + j, scratch,
                    values);
#else
        READ_TENSOR_FRAGMENT(values, read_values, VALUES_TRANSPOSED, value_matrix,
                             first_key_block + i, first_block + j);
#endif
        FOR(r, ROW_BLOCKS) multiply_tile(PASS_ARGS, weights[r], values, sums[r][j], scratch);
      }
    }
  }
  FOR(r, OWN_ROWS) ACROSS_ROW(totals[r], ADD);

#if SPLIT_KEYS
  // First every partial result is scaled to the common maximum and total. Then they are added,
  // MERGED results at a time, so that they fit local memory.
  __local float4* shares = scratch + UNIT_SCRATCH;
  __local float2* statistics = (__local float2*)shares;
  const int first_lane = is_spare ? UNIT_LANE : LANE - SUB_GROUP_SIZE * share;
#if STAGED
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  FOR(r, OWN_ROWS) statistics[r * GROUP_SIZE + LANE] = (float2)(maxima[r], totals[r]);
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR(r, OWN_ROWS) {
    const __local float2* others = statistics + r * GROUP_SIZE + first_lane;
    float maximum = -FLT_MAX, total = 0.0f;
    FOR(other, KEY_SPLIT) maximum = fmax(maximum, others[SUB_GROUP_SIZE * other].x);
    FOR(other, KEY_SPLIT) {
      const float2 own = others[SUB_GROUP_SIZE * other];
      total += own.y * weight_at(PASS_ARGS, (float4)(own.x - maximum)).x;
    }
    const float factor = weight_at(PASS_ARGS, (float4)(maxima[r] - maximum)).x / total;
    FOR(j, OWN_SLICES) AT(sums, r, j) *= factor;
  }
  FOR(pass, OWN_ROWS * OWN_SLICES / MERGED) {
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR(n, MERGED) {
      const int i = pass * MERGED + n;
      shares[n * GROUP_SIZE + LANE] = AT(sums, i / OWN_SLICES, i % OWN_SLICES);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR(m, (MERGED + KEY_SPLIT - 1) / KEY_SPLIT) {
      const int n = m * KEY_SPLIT + share, result = pass * MERGED + n;
      const int query = first_query + OWN_ROW(DIV(result, OWN_SLICES));
      const int s = 4 * first_block + OWN_RESULT(MOD(result, OWN_SLICES));
      if (n < MERGED && query < args.query_count && s < VALUE_SLICES) {
        float4 sum = (float4)(0.0f);
        FOR(other, KEY_SPLIT) sum += shares[n * GROUP_SIZE + first_lane + SUB_GROUP_SIZE * other];
        args.dst.WriteRow(sum, RESULT_ROW(batch, query, s), RESULT_SLICE(batch, query, s));
      }
    }
  }
#else
  FOR(r, OWN_ROWS) {
    const int query = first_query + OWN_ROW(r);
    float4 results[OWN_SLICES];
    FOR(j, OWN_SLICES) results[j] = AT(sums, r, j) * (1.0f / totals[r]);
#define SLICE(i) (4 * first_block + OWN_RESULT(i))
#define IS_RESULT(i) ((query < args.query_count) & (SLICE(i) < VALUE_SLICES))
    WRITE_RESULTS(OWN_SLICES, results[i],
                  IS_RESULT(i) ? RESULT_ROW(batch, query, SLICE(i)) : INT_MAX,
                  RESULT_SLICE(batch, query, SLICE(i)));
  }
#endif
}
