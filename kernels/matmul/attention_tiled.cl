// Flash attention without a matrix unit: both products are tiled through local memory.
//
// A team is ROW_LANES x LANES work items. It takes its queries through the keys a block at a time,
// and each work item has ROWS queries, a chunk of the block's keys, and VALUE_STEPS slices of the
// result. All operands are chunks along their product's depth, as chunks.cl multiplies them.
// A group is KEY_SPLIT teams, one or two, which have the same queries and take the blocks in turn.

#include "matmul/attention_operands.cl"
#include "matmul/chunks.cl"

#define LANES 8
#define TEAM_SIZE (ROW_LANES * LANES)
#define MEMBER MOD(LANE, TEAM_SIZE)
#define QUERIES (ROWS * ROW_LANES)
#define BLOCK_SLICES (LANES * CHUNK_SLICES)
#define BLOCK_KEYS (4 * BLOCK_SLICES)
#define TILE_SLICES (VALUE_STEPS * LANES)
// The padding keeps the chunks that neighbouring work items store in different banks.
#define QUERY_STRIDE (QUERIES + 2)
#define KEY_STRIDE (BLOCK_KEYS + 1)
#define FOR_ROWS UNROLLED for (int r = 0; r < ROWS; ++r)
#define LOADS(count) (((count) + TEAM_SIZE - 1) / TEAM_SIZE)
#define FOR_LOADS(count) \
  UNROLLED for (int i = 0, own = MEMBER; i < LOADS(count); ++i, own += TEAM_SIZE)
#define IS_LOADED(count) ((i + 1) * TEAM_SIZE <= (count) || own < (count))
#define OR_ZERO(exists, slice) ((exists) ? (slice) : (OPERAND)(0))

// A square is a chunk of the depth for four columns. It is stored as a vector for each word.
#define SQUARE_SLICES (4 * CHUNK_SLICES)
#if HALF_SUMS
#define CHUNK_OF(slices) (uint4)((slices)[0], (slices)[1])
#define TO_OPERAND(slice) pack_half4(slice)
INLINE uint4 word_of_lines(ARGS, const uint2* lines, const int word) {
  const uint2 a = lines[2 * word], b = lines[2 * word + 1];
  return (uint4)(a & 0xffffu | b << 16, a >> 16 | b & 0xffff0000u).xzyw;
}
#else
#define CHUNK_OF(slices) as_uint4((slices)[0])
#define TO_OPERAND(slice) (slice)
INLINE uint4 word_of_lines(ARGS, const float4* lines, const int word) {
  return as_uint4(lines[word]);
}
#endif

INLINE uint4 word_of_columns(ARGS, const OPERAND* slices, const int word) {
#define COLUMN_WORD(c) WORD_OF(CHUNK_OF(slices + (c) * CHUNK_SLICES), word)
  return (uint4)(COLUMN_WORD(0), COLUMN_WORD(1), COLUMN_WORD(2), COLUMN_WORD(3));
}

// The keys of a block are [chunk of the depth][word][BLOCK_SLICES].
#define KEY_SQUARES (BLOCK_SLICES * DEPTH_CHUNKS)
#define KEY_CHUNK (KEYS_TRANSPOSED ? MOD(own, DEPTH_CHUNKS) : DIV(own, BLOCK_SLICES))
#define KEY_SLICE (KEYS_TRANSPOSED ? DIV(own, DEPTH_CHUNKS) : MOD(own, BLOCK_SLICES))

INLINE void fetch_keys(ARGS, const int first_row, const int block, OPERAND* squares) {
  FOR_LOADS(KEY_SQUARES) {
    UNROLLED for (int n = 0; n < SQUARE_SLICES; ++n) {
#if KEYS_TRANSPOSED
      const int line = block * BLOCK_KEYS + 4 * KEY_SLICE + n / CHUNK_SLICES;
      const int s = KEY_CHUNK * CHUNK_SLICES + n % CHUNK_SLICES;
      const bool exists = DEPTH_SLICES % CHUNK_SLICES == 0 || s < DEPTH_SLICES;
#else
      const int line = KEY_CHUNK * SQUARE_SLICES + n, s = block * BLOCK_SLICES + KEY_SLICE;
      const bool exists = line < args.queries.Channels();
#endif
      const OPERAND slice = read_keys(PASS_ARGS, first_row, line, s);
      squares[i * SQUARE_SLICES + n] = OR_ZERO(exists, slice);
    }
  }
}

INLINE void stage_keys(ARGS, const OPERAND* squares, __local uint4* keys) {
  FOR_LOADS(KEY_SQUARES) {
    if (IS_LOADED(KEY_SQUARES)) {
      const OPERAND* square = squares + i * SQUARE_SLICES;
      UNROLLED for (int word = 0; word < 4; ++word) {
        keys[KEY_CHUNK * KEY_STRIDE + word * BLOCK_SLICES + KEY_SLICE] =
            KEYS_TRANSPOSED ? word_of_columns(PASS_ARGS, square, word)
                            : word_of_lines(PASS_ARGS, square, word);
      }
    }
  }
}

// The values of a block are [a lane's chunk of keys][word][TILE_SLICES]. Those past the last
// key are zero, since their weight of zero would not cancel an infinity.
#define VALUE_SQUARES (LANES * TILE_SLICES)

INLINE void fetch_values(ARGS, const int first_row, const int block, OPERAND* lines) {
  FOR_LOADS(VALUE_SQUARES) {
    UNROLLED for (int n = 0; n < SQUARE_SLICES; ++n) {
      const int key = block * BLOCK_KEYS + 4 * (n / 4 * LANES + DIV(own, TILE_SLICES)) + n % 4;
      const OPERAND slice = read_values(PASS_ARGS, first_row, key, MOD(own, TILE_SLICES));
      lines[i * SQUARE_SLICES + n] = OR_ZERO(key < args.key_count, slice);
    }
  }
}

INLINE void stage_values(ARGS, const OPERAND* lines, __local uint4* values) {
  FOR_LOADS(VALUE_SQUARES) {
    if (IS_LOADED(VALUE_SQUARES)) {
      UNROLLED for (int word = 0; word < 4; ++word) {
        values[(4 * DIV(own, TILE_SLICES) + word) * TILE_SLICES + MOD(own, TILE_SLICES)] =
            word_of_lines(PASS_ARGS, lines + i * SQUARE_SLICES, word);
      }
    }
  }
}

// The lanes of a row exchange a number each: they share, pass a barrier, and read two vectors.
#define SHARE(r, number) ((__local float*)shared)[(r) * ROW_LANES * LANES + key_lane] = (number)
#define SHARED(r, part) shared[2 * (r) * ROW_LANES + (part)]

INLINE float largest_of(ARGS, const float4 v) { return fmax(fmax(v.x, v.y), fmax(v.z, v.w)); }

// Stage this work item's part of its queries. For half arithmetic, each query is divided by a power
// of two, its unit, that brings it below two. A run can then overflow only with keys above 1,000.
INLINE void stage_queries(ARGS, const int first_row, const int first_query, const int key_lane,
                          __local uint4* queries, __local float4* shared, float* units) {
#define QUERY_LOADS ((DEPTH_CHUNKS + LANES - 1) / LANES * CHUNK_SLICES)
#define QUERY_CHUNK(i) ((i) / CHUNK_SLICES * LANES + key_lane)
  float4 slices[ROWS][QUERY_LOADS];
  FOR_ROWS {
    const int query = min(first_query + r * ROW_LANES, args.query_count - 1);
    float4 largest = (float4)(0x1p-24f);
    UNROLLED for (int i = 0; i < QUERY_LOADS; ++i) {
      const int s = QUERY_CHUNK(i) * CHUNK_SLICES + i % CHUNK_SLICES;
      const float4 slice =
          args.queries.ReadRow(first_row + query * args.queries_row_step, min(s, DEPTH_SLICES - 1));
      slices[r][i] = s < DEPTH_SLICES ? slice : (float4)(0.0f);
      largest = fmax(largest, fabs(slices[r][i]));
    }
    if (HALF_SUMS) SHARE(r, fmin(largest_of(PASS_ARGS, largest), 0x1p100f));
  }
#if HALF_SUMS
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  FOR_ROWS {
    const float largest = HALF_SUMS ? largest_of(PASS_ARGS, fmax(SHARED(r, 0), SHARED(r, 1))) : 1.0f;
    const uint exponent = as_uint(largest) & 0x7f800000u;
    units[r] = as_float(exponent);
    OPERAND scaled[QUERY_LOADS];
    UNROLLED for (int i = 0; i < QUERY_LOADS; ++i)
      scaled[i] = TO_OPERAND(slices[r][i] * as_float(0x7f000000u - exponent));
    UNROLLED for (int i = 0; i < QUERY_LOADS; i += CHUNK_SLICES) {
      if (QUERY_CHUNK(i) < DEPTH_CHUNKS)
        queries[QUERY_CHUNK(i) * QUERY_STRIDE + r * ROW_LANES] = CHUNK_OF(scaled + i);
    }
  }
}

INLINE void multiply_keys(ARGS, const __local uint4* queries, const __local uint4* keys,
                          float4* scores) {
  UNROLLED for (int i = 0; i < ROWS * CHUNK_SLICES; ++i) scores[i] = (float4)(-0.0f);
  DECLARE_CHUNK_RUN(ROWS * CHUNK_SLICES);
  UNROLLED for (int first = 0; first < DEPTH_CHUNKS; first += RUN_CHUNKS) {
    UNROLLED_IF_ALLOWED for (int k = first; k < min(first + RUN_CHUNKS, DEPTH_CHUNKS); ++k) {
      MULTIPLY_CHUNK(scores, queries + k * QUERY_STRIDE, keys + k * KEY_STRIDE, CHUNK_SLICES, LANES);
    }
    END_CHUNK_RUN(scores, ROWS * CHUNK_SLICES);
  }
}

INLINE void multiply_values(ARGS, const __local uint4* weights, const __local uint4* values,
                            float4* sums) {
  DECLARE_CHUNK_RUN(ROWS * VALUE_STEPS);
  UNROLLED_IF_ALLOWED for (int k = 0; k < LANES; ++k) {
    MULTIPLY_CHUNK(sums, weights + k * QUERY_STRIDE, values + 4 * k * TILE_SLICES, VALUE_STEPS,
                   LANES);
  }
  END_CHUNK_RUN(sums, ROWS * VALUE_STEPS);
}

// Give both teams the joint sums and totals. Both write: if only one did, PoCL 7 would compile the
// branch before the barrier wrongly.
INLINE void join_teams(ARGS, const float* maxima, float* totals, float4* sums,
                       __local float4* own_scratch, const __local float4* other_scratch) {
#define PASSED(r, j) (((r) * (VALUE_STEPS + 1) + (j)) * TEAM_SIZE + MEMBER)
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_ROWS {
    UNROLLED for (int j = 0; j < VALUE_STEPS; ++j)
      own_scratch[PASSED(r, j)] = sums[r * VALUE_STEPS + j];
    own_scratch[PASSED(r, VALUE_STEPS)] = (float4)(maxima[r], totals[r], 0.0f, 0.0f);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_ROWS {
    const float4 other = other_scratch[PASSED(r, VALUE_STEPS)];
    const float4 both = (float4)(maxima[r], other.xxx);
    const float4 decay = weight_at(PASS_ARGS, both - fmax(both.x, both.y));
    totals[r] = totals[r] * decay.x + other.y * decay.y;
    UNROLLED for (int j = 0; j < VALUE_STEPS; ++j) {
      const int i = r * VALUE_STEPS + j;
      sums[i] = sums[i] * decay.x + other_scratch[PASSED(r, j)] * decay.y;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void compute_tile(ARGS, const int tile, __local float4* whole_scratch) {
  const int key_lane = COLUMN_LANE(MEMBER, LANES), row_lane = ROW_LANE(MEMBER, LANES);
  const int team = KEY_SPLIT > 1 ? DIV(LANE, TEAM_SIZE) : 0;
  __local float4* scratch = whole_scratch + team * TEAM_CHUNKS;
  __local float4* shared = scratch + 2 * row_lane;
  __local uint4* keys = (__local uint4*)scratch + 2 * QUERIES;
  __local uint4* values = keys + DEPTH_CHUNKS * KEY_STRIDE;
  __local uint4* weights = values + 4 * VALUE_SQUARES + row_lane;
  __local uint4* queries = weights + LANES * QUERY_STRIDE;
  const int batch = DIV(tile, args.query_tiles), blocks = DIV(args.key_count - 1, BLOCK_KEYS) + 1;
  const int first_query = MOD(tile, args.query_tiles) * QUERIES + row_lane;
  const int first_key_row = KEYS_AT(batch), first_value_row = VALUES_AT(batch);

  OPERAND key_squares[LOADS(KEY_SQUARES) * SQUARE_SLICES];
  OPERAND value_lines[LOADS(VALUE_SQUARES) * SQUARE_SLICES];
  // The running maxima are finite, so that keys masked with minus infinity get no weight.
  float units[ROWS], maxima[ROWS], totals[ROWS];
  float4 sums[ROWS * VALUE_STEPS];
  FOR_ROWS maxima[r] = -FLT_MAX, totals[r] = 0.0f;
  UNROLLED for (int i = 0; i < ROWS * VALUE_STEPS; ++i) sums[i] = (float4)(0.0f);
  fetch_keys(PASS_ARGS, first_key_row, team, key_squares);
  stage_queries(PASS_ARGS, QUERIES_AT(batch), first_query, key_lane, queries, shared, units);
  stage_keys(PASS_ARGS, key_squares, keys);
  barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll 1
  for (int first_block = 0; first_block < blocks; first_block += KEY_SPLIT) {
    const int block = first_block + team;  // One past the last has only spare keys.
#if FETCHES_AHEAD
    fetch_values(PASS_ARGS, first_value_row, block, value_lines);
    fetch_keys(PASS_ARGS, first_key_row, block + KEY_SPLIT, key_squares);
#endif
    float4 scores[ROWS * CHUNK_SLICES];
    multiply_keys(PASS_ARGS, queries, keys + key_lane, scores);
#define SLICE_OF(i) (block * BLOCK_SLICES + (i) % CHUNK_SLICES * LANES + key_lane)
    UNROLLED for (int i = 0; i < ROWS * CHUNK_SLICES; ++i) {
      const int r = i / CHUNK_SLICES, query = first_query + r * ROW_LANES;
      scores[i] = link_scores(PASS_ARGS, scores[i] * units[r], batch, query, SLICE_OF(i));
    }
    if ((block + 1) * BLOCK_KEYS > args.key_count) {
      UNROLLED for (int i = 0; i < ROWS * CHUNK_SLICES; ++i)
        scores[i] = without_spare_keys(PASS_ARGS, scores[i], SLICE_OF(i));
    }
    FOR_ROWS {
      const float4* own = scores + r * CHUNK_SLICES;
      SHARE(r, largest_of(PASS_ARGS, CHUNK_SLICES == 1 ? own[0] : fmax(own[0], own[CHUNK_SLICES - 1])));
    }
    barrier(CLK_LOCAL_MEM_FENCE);  // All are done with these keys, and with the values before.

#if !FETCHES_AHEAD
    fetch_values(PASS_ARGS, first_value_row, block, value_lines);
#endif
    stage_values(PASS_ARGS, value_lines, values);
#if !FETCHES_AHEAD
    fetch_keys(PASS_ARGS, first_key_row, block + KEY_SPLIT, key_squares);
#endif
    stage_keys(PASS_ARGS, key_squares, keys);
    FOR_ROWS {
      const float earlier = maxima[r];
      maxima[r] = fmax(earlier, largest_of(PASS_ARGS, fmax(SHARED(r, 0), SHARED(r, 1))));
      const float decay = weight_at(PASS_ARGS, (float4)(earlier - maxima[r])).x;
      totals[r] *= decay;
      UNROLLED for (int j = 0; j < VALUE_STEPS; ++j) sums[r * VALUE_STEPS + j] *= decay;
      OPERAND own[CHUNK_SLICES];
      UNROLLED for (int j = 0; j < CHUNK_SLICES; ++j) {
        const float4 weight = weight_at(PASS_ARGS, scores[r * CHUNK_SLICES + j] - maxima[r]);
        totals[r] += (weight.x + weight.y) + (weight.z + weight.w);
        own[j] = TO_OPERAND(weight);
      }
      weights[key_lane * QUERY_STRIDE + r * ROW_LANES] = CHUNK_OF(own);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    multiply_values(PASS_ARGS, weights, values + key_lane, sums);
  }

  if (KEY_SPLIT > 1)
    join_teams(PASS_ARGS, maxima, totals, sums, scratch, whole_scratch + (1 - team) * TEAM_CHUNKS);
  FOR_ROWS SHARE(r, totals[r]);
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_ROWS {
    const float4 parts = SHARED(r, 0) + SHARED(r, 1);
    const float reciprocal = 1.0f / ((parts.x + parts.y) + (parts.z + parts.w));
    const int query = first_query + r * ROW_LANES;
    UNROLLED for (int j = 0; j < VALUE_STEPS; ++j) {
      const int s = j * LANES + key_lane;
      if (team == 0 && query < args.query_count && s < VALUE_SLICES)
        args.dst.WriteRow(sums[r * VALUE_STEPS + j] * reciprocal, RESULT_ROW(batch, query, s), s);
    }
  }
}
