// Flash attention without a matrix unit: both products are tiled through local memory.
//
// A group is ROW_LANES x LANES work items. It takes its queries through the keys a block at a time,
// and each work item has ROWS queries, a chunk of the block's keys, and VALUE_STEPS slices of the
// result. All operands are chunks along their product's depth, as chunks.cl multiplies them.

#include "matmul/attention_operands.cl"
#include "matmul/chunks.cl"

#define LANES 8
#define QUERIES (ROWS * ROW_LANES)
#define BLOCK_SLICES (LANES * CHUNK_SLICES)
#define BLOCK_KEYS (4 * BLOCK_SLICES)
#define TILE_SLICES (VALUE_STEPS * LANES)
// The padding keeps the chunks that neighbouring work items store in different banks.
#define QUERY_STRIDE (QUERIES + 2)
#define KEY_STRIDE (BLOCK_KEYS + 1)
#define FOR_ROWS UNROLLED for (int r = 0; r < ROWS; ++r)
#define LOADS(count) (((count) + GROUP_SIZE - 1) / GROUP_SIZE)
#define FOR_LOADS(count) \
  UNROLLED for (int i = 0, own = LANE; i < LOADS(count); ++i, own += GROUP_SIZE)
#define IS_LOADED(count) ((i + 1) * GROUP_SIZE <= (count) || own < (count))
#define OR_ZERO(exists, slice) ((exists) ? (slice) : (OPERAND)(0))

// A square is a slice of as many lines as a chunk has numbers. It becomes a chunk for each channel.
#define SQUARE_LINES (4 * CHUNK_SLICES)
#if HALF_SUMS
#define CHUNK_OF(slices) (uint4)((slices)[0], (slices)[1])
#define TO_OPERAND(slice) pack_half4(slice)
#define LOW_HALVES(a, b) ((a) & 0xffffu | (b) << 16)
#define HIGH_HALVES(a, b) ((a) >> 16 | (b) & 0xffff0000u)
INLINE void store_square(ARGS, const uint2* lines, __local uint4* to, const int stride) {
  const uint8 even = (uint8)(lines[0], lines[2], lines[4], lines[6]);
  const uint8 odd = (uint8)(lines[1], lines[3], lines[5], lines[7]);
  to[0] = LOW_HALVES(even.even, odd.even);
  to[stride] = HIGH_HALVES(even.even, odd.even);
  to[2 * stride] = LOW_HALVES(even.odd, odd.odd);
  to[3 * stride] = HIGH_HALVES(even.odd, odd.odd);
}
#else
#define CHUNK_OF(slices) as_uint4((slices)[0])
#define TO_OPERAND(slice) (slice)
INLINE void store_square(ARGS, const float4* lines, __local uint4* to, const int stride) {
  to[0] = as_uint4((float4)(lines[0].x, lines[1].x, lines[2].x, lines[3].x));
  to[stride] = as_uint4((float4)(lines[0].y, lines[1].y, lines[2].y, lines[3].y));
  to[2 * stride] = as_uint4((float4)(lines[0].z, lines[1].z, lines[2].z, lines[3].z));
  to[3 * stride] = as_uint4((float4)(lines[0].w, lines[1].w, lines[2].w, lines[3].w));
}
#endif

// The keys of a block are [chunk of the depth][channel of a slice of scores][BLOCK_SLICES].
#if KEYS_TRANSPOSED
#define KEY_PIECES (BLOCK_KEYS * DEPTH_CHUNKS)
#define PIECE_SLICES CHUNK_SLICES
#else
#define KEY_PIECES (BLOCK_SLICES * DEPTH_CHUNKS)
#define PIECE_SLICES SQUARE_LINES
#endif

INLINE void fetch_keys(ARGS, const int first_row, const int block, OPERAND* pieces) {
  FOR_LOADS(KEY_PIECES) {
    UNROLLED for (int n = 0; n < PIECE_SLICES; ++n) {
#if KEYS_TRANSPOSED
      const int line = block * BLOCK_KEYS + DIV(own, DEPTH_CHUNKS);
      const int s = MOD(own, DEPTH_CHUNKS) * CHUNK_SLICES + n;
      const bool exists = DEPTH_SLICES % CHUNK_SLICES == 0 || s < DEPTH_SLICES;
#else
      const int line = DIV(own, BLOCK_SLICES) * SQUARE_LINES + n;
      const int s = block * BLOCK_SLICES + MOD(own, BLOCK_SLICES);
      const bool exists = line < args.queries.Channels();
#endif
      const OPERAND slice = read_keys(PASS_ARGS, first_row, line, s);
      pieces[i * PIECE_SLICES + n] = OR_ZERO(exists, slice);
    }
  }
}

INLINE void stage_keys(ARGS, const OPERAND* pieces, __local uint4* keys) {
  FOR_LOADS(KEY_PIECES) {
    if (IS_LOADED(KEY_PIECES)) {
#if KEYS_TRANSPOSED
      const int key = DIV(own, DEPTH_CHUNKS);
      keys[MOD(own, DEPTH_CHUNKS) * KEY_STRIDE + MOD(key, 4) * BLOCK_SLICES + DIV(key, 4)] =
          CHUNK_OF(pieces + i * PIECE_SLICES);
#else
      store_square(PASS_ARGS, pieces + i * PIECE_SLICES,
                   keys + DIV(own, BLOCK_SLICES) * KEY_STRIDE + MOD(own, BLOCK_SLICES),
                   BLOCK_SLICES);
#endif
    }
  }
}

// The values of a block are [a lane's chunk of keys][channel of a slice][TILE_SLICES]. Those past
// the last key are zero, since their weight of zero would not cancel an infinity.
#define VALUE_SQUARES (LANES * TILE_SLICES)

INLINE void fetch_values(ARGS, const int first_row, const int block, OPERAND* lines) {
  FOR_LOADS(VALUE_SQUARES) {
    UNROLLED for (int n = 0; n < SQUARE_LINES; ++n) {
      const int key = block * BLOCK_KEYS + 4 * (n / 4 * LANES + DIV(own, TILE_SLICES)) + n % 4;
      const OPERAND slice = read_values(PASS_ARGS, first_row, key, MOD(own, TILE_SLICES));
      lines[i * SQUARE_LINES + n] = OR_ZERO(key < args.key_count, slice);
    }
  }
}

INLINE void stage_values(ARGS, const OPERAND* lines, __local uint4* values) {
  FOR_LOADS(VALUE_SQUARES) {
    if (IS_LOADED(VALUE_SQUARES)) {
      store_square(PASS_ARGS, lines + i * SQUARE_LINES,
                   values + DIV(own, TILE_SLICES) * 4 * TILE_SLICES + MOD(own, TILE_SLICES),
                   TILE_SLICES);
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

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int key_lane = COLUMN_LANE(LANE, LANES), row_lane = ROW_LANE(LANE, LANES);
  __local float4* shared = scratch + 2 * row_lane;
  __local uint4* keys = (__local uint4*)scratch + 2 * QUERIES;
  __local uint4* values = keys + DEPTH_CHUNKS * KEY_STRIDE;
  __local uint4* weights = values + 4 * VALUE_SQUARES + row_lane;
  __local uint4* queries = weights + LANES * QUERY_STRIDE;
  const int batch = DIV(tile, args.query_tiles), blocks = DIV(args.key_count - 1, BLOCK_KEYS) + 1;
  const int first_query = MOD(tile, args.query_tiles) * QUERIES + row_lane;
  const int first_key_row = KEYS_AT(batch), first_value_row = VALUES_AT(batch);

  OPERAND key_pieces[LOADS(KEY_PIECES) * PIECE_SLICES];
  OPERAND value_lines[LOADS(VALUE_SQUARES) * SQUARE_LINES];
  // The running maxima are finite, so that keys masked with minus infinity get no weight.
  float units[ROWS], maxima[ROWS], totals[ROWS];
  float4 sums[ROWS * VALUE_STEPS];
  FOR_ROWS maxima[r] = -FLT_MAX, totals[r] = 0.0f;
  UNROLLED for (int i = 0; i < ROWS * VALUE_STEPS; ++i) sums[i] = (float4)(0.0f);
  fetch_keys(PASS_ARGS, first_key_row, 0, key_pieces);
  stage_queries(PASS_ARGS, QUERIES_AT(batch), first_query, key_lane, queries, shared, units);
  stage_keys(PASS_ARGS, key_pieces, keys);
  barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll 1
  for (int block = 0; block < blocks; ++block) {
#if FETCHES_AHEAD
    fetch_values(PASS_ARGS, first_value_row, block, value_lines);
    fetch_keys(PASS_ARGS, first_key_row, block + 1, key_pieces);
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
    fetch_keys(PASS_ARGS, first_key_row, block + 1, key_pieces);
#endif
    stage_keys(PASS_ARGS, key_pieces, keys);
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

  FOR_ROWS SHARE(r, totals[r]);
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_ROWS {
    const float4 parts = SHARED(r, 0) + SHARED(r, 1);
    const float reciprocal = 1.0f / ((parts.x + parts.y) + (parts.z + parts.w));
    const int query = first_query + r * ROW_LANES;
    UNROLLED for (int j = 0; j < VALUE_STEPS; ++j) {
      const int s = j * LANES + key_lane;
      if (query < args.query_count && s < VALUE_SLICES)
        args.dst.WriteRow(sums[r * VALUE_STEPS + j] * reciprocal, RESULT_ROW(batch, query, s), s);
    }
  }
}
