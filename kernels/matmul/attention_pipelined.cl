// softmax(queries x keys) x values in half precision, on a panel unit (flash attention).
//
// A group is QUERY_SPLIT x KEY_SPLIT warp groups. Each takes 64 queries through COLUMNS keys of a
// step, with an online softmax, and makes VALUE_COLUMNS of the result's channels. Keys and values
// pass through BUFFERS buffers, and are copied AHEAD steps before they are multiplied.

#include "matmul/attention_operands.cl"

#define TILE_QUERIES (64 * QUERY_SPLIT)
#define STEP_KEYS (COLUMNS * KEY_SPLIT)
#define DEPTH_PANELS ((DEPTH_CHUNKS + LINE_CHUNKS - 1) / LINE_CHUNKS)
#define VALUE_PANELS (VALUE_COLUMNS / (8 * LINE_CHUNKS))
#define QUERY_PANEL(p) (PANELS_START + (p) * TILE_QUERIES * LINE_CHUNKS)
#define KEY_PANEL(buffer, p) \
  (QUERY_PANEL(DEPTH_PANELS) + ((buffer) * (DEPTH_PANELS + VALUE_PANELS) + (p)) * ACROSS_STRIDE)
#define VALUE_PANEL(buffer, p) KEY_PANEL(buffer, DEPTH_PANELS + (p))
#define OWN_PLACE(i) (CHUNK_AT(OWN_LINE(0), OWN_CHUNK) + (i) * GROUP_SIZE)
#define OWN_SLICE(p) (2 * ((p) * LINE_CHUNKS + OWN_CHUNK))
// Of each 16 columns, lane t holds 2t, 2t + 1, 2t + 8 and 2t + 9. The keys are ordered so that
// these are its slice t, which fused code needs.
#define KEY_IN_LINE(line) ((line) & ~14 | ((line) & 6) << 1 | ((line) & 8) >> 2)
// The four scores of row r in block j of 16 keys.
#define SCORE(r, j, e) scores[8 * (j) + 2 * (r) + (e) / 2 * 4 + (e) % 2]
#define ACROSS_ROW(value, combine) \
  FOR(bit, 2) value = combine(value, exchange_lanes(PASS_ARGS, value, 1 << bit, scratch))
#define ADD(a, b) ((a) + (b))

INLINE void copy_step(ARGS, const int batch, const int first_slice, const int step,
                      const int buffer, __local float4* scratch) {
  FOR_OWN_LINES(i, STEP_KEYS) {
    const int any_key = step * STEP_KEYS + KEY_IN_LINE(OWN_LINE(0)) + i * LINES_AT_ONCE;
    const int key = min(any_key, args.key_count - 1);
    FOR(p, DEPTH_PANELS) {
      const bool exists = OWN_SLICE(p) < args.keys.Slices();
      args.keys.ReadRowHalvesPairTo(KEY_PANEL(buffer, p) + OWN_PLACE(i), exists & (key == any_key),
                                    KEYS_AT(batch) + key * args.keys_row_step,
                                    exists ? OWN_SLICE(p) : 0);
    }
    FOR(p, VALUE_PANELS) {
      const int s = min(first_slice + OWN_SLICE(p), args.values.Slices() - 2);
      args.values.ReadRowHalvesPairTo(VALUE_PANEL(buffer, p) + OWN_PLACE(i), key == any_key,
                                      VALUES_AT(batch) + key * args.values_row_step, s);
    }
  }
}

// Total the warp groups' sums, each scaled from its own maximum to the common one, and store them.
#define STAGED_STRIDE (VALUE_COLUMNS / 4 + 2)
#define ROWS_AT_ONCE (GROUP_SIZE / (VALUE_COLUMNS / 4))
#define OWN_RESULTS (TILE_QUERIES / ROWS_AT_ONCE)
INLINE void finish_tile(ARGS, const int batch, const int first_query, const int first_slice,
                        const __local float4* staged) {
  const int s = MOD(LANE, VALUE_COLUMNS / 4);
#pragma unroll 2
  for (int i = 0; i < OWN_RESULTS; ++i) {
    const int line = DIV(LANE, VALUE_COLUMNS / 4) + i * ROWS_AT_ONCE, query = first_query + line;
#define SHARE_AT(share, slice) staged[((share) * TILE_QUERIES + line) * STAGED_STRIDE + (slice)]
    float maximum = -FLT_MAX, total = 0.0f;
    float4 sum = (float4)(0.0f);
    FOR(share, KEY_SPLIT) maximum = fmax(maximum, SHARE_AT(share, VALUE_COLUMNS / 4).x);
    FOR(share, KEY_SPLIT) {
      const float4 statistics = SHARE_AT(share, VALUE_COLUMNS / 4);
      const float factor =
          KEY_SPLIT > 1 ? weight_at(PASS_ARGS, (float4)(statistics.x - maximum)).x : 1.0f;
      total += factor * statistics.y;
      sum += factor * SHARE_AT(share, s);
    }
    if (query < args.query_count && first_slice + s < args.dst.Slices()) {
      args.dst.WriteRow(sum * (1.0f / total), RESULT_AT(batch) + query * args.result_row_step,
                        first_slice + s);
    }
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int warp_group = own_warp_group(PASS_ARGS);
  const int share = MOD(warp_group, KEY_SPLIT), own_queries = 64 * DIV(warp_group, KEY_SPLIT);
  const int query_tile = DIV(tile, args.value_tiles), batch = DIV(query_tile, args.query_tiles);
  const int first_slice = MOD(tile, args.value_tiles) * (VALUE_COLUMNS / 4);
  const int first_query = MOD(query_tile, args.query_tiles) * TILE_QUERIES;

  AWAIT_INPUTS;
  FOR_OWN_LINES(i, TILE_QUERIES) FOR(p, DEPTH_PANELS) {
    const int query = min(first_query + OWN_LINE(i), args.query_count - 1);
    const bool exists =
        (OWN_SLICE(p) < args.queries.Slices()) & (query == first_query + OWN_LINE(i));
    args.queries.ReadRowHalvesPairTo(QUERY_PANEL(p) + OWN_PLACE(i), exists,
                                     QUERIES_AT(batch) + query * args.queries_row_step,
                                     exists ? OWN_SLICE(p) : 0);
  }
  FOR(step, AHEAD) {
    copy_step(PASS_ARGS, batch, first_slice, step, step, scratch);
    END_COPIES;
  }

  // The running maximum is finite, so that keys masked with minus infinity get no weight.
  float maxima[2] = {-FLT_MAX, -FLT_MAX}, totals[2] = {0.0f, 0.0f};
  float scores[COLUMNS / 2], sums[VALUE_COLUMNS / 2];
  FOR(i, COLUMNS / 2) scores[i] = 0.0f;
  FOR(i, VALUE_COLUMNS / 2) sums[i] = 0.0f;
  AWAIT_COPIES(AHEAD - 1);
  publish_panels(PASS_ARGS);
#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
    const int buffer = MOD(step, BUFFERS), own_keys = share * COLUMNS * LINE_CHUNKS;
    barrier(CLK_LOCAL_MEM_FENCE);
    begin_products(PASS_ARGS);
    FOR(p, DEPTH_PANELS) {
      multiply_panels(PASS_ARGS, scores, QUERY_PANEL(p) + own_queries * LINE_CHUNKS,
                      KEY_PANEL(buffer, p) + own_keys, DEPTH_CHUNKS - p * LINE_CHUNKS, p == 0,
                      scratch);
    }
    end_products(PASS_ARGS);
    if (step + AHEAD < args.steps)
      copy_step(PASS_ARGS, batch, first_slice, step + AHEAD, MOD(step + AHEAD, BUFFERS), scratch);
    END_COPIES;
    AWAIT_PRODUCTS(0);
    SETTLE(PANEL, scores);

    const int own_slice = (step * KEY_SPLIT + share) * (COLUMNS / 4) + MOD(LANE, 4);
    float4 slices[2][COLUMNS / 16];
    FOR(r, 2) FOR(j, COLUMNS / 16) {
      const float4 raw = (float4)(SCORE(r, j, 0), SCORE(r, j, 1), SCORE(r, j, 2), SCORE(r, j, 3));
      slices[r][j] = link_scores(PASS_ARGS, raw, batch, first_query + own_queries + SUM_ROW + 8 * r,
                                 own_slice + 4 * j);
    }
    if ((step + 1) * STEP_KEYS > args.key_count) {
      FOR(r, 2) FOR(j, COLUMNS / 16)
        slices[r][j] = without_spare_keys(PASS_ARGS, slices[r][j], own_slice + 4 * j);
    }
    uint2 weights[2][COLUMNS / 16];
    FOR(r, 2) {
      float4 highest = slices[r][0];
      FOR(j, COLUMNS / 16 - 1) highest = fmax(highest, slices[r][j + 1]);
      float maximum = fmax(fmax(highest.x, highest.y), fmax(highest.z, highest.w));
      ACROSS_ROW(maximum, fmax);
      maximum = fmax(maximum, maxima[r]);
      const float decay = weight_at(PASS_ARGS, (float4)(maxima[r] - maximum)).x;
      maxima[r] = maximum;
      totals[r] *= decay;
      FOR(j, VALUE_COLUMNS / 8) FOR(e, 2) sums[4 * j + 2 * r + e] *= decay;
      FOR(j, COLUMNS / 16) {
        const float4 weight = weight_at(PASS_ARGS, slices[r][j] - maximum);
        totals[r] += (weight.x + weight.y) + (weight.z + weight.w);
        weights[r][j] = pack_half4(weight);
      }
    }

    SETTLE(FRAGMENT, sums);
    begin_products(PASS_ARGS);
    FOR(j, COLUMNS / 16) {
      const uint4 fragment =
          (uint4)(weights[0][j].x, weights[1][j].x, weights[0][j].y, weights[1][j].y);
      multiply_fragment(PASS_ARGS, sums, fragment,
                        VALUE_PANEL(buffer, 0) + own_keys + 16 * j * LINE_CHUNKS, scratch);
    }
    end_products(PASS_ARGS);
    AWAIT_COPIES(AHEAD - 1);
    publish_panels(PASS_ARGS);
    AWAIT_PRODUCTS(0);
    SETTLE(FRAGMENT, sums);
  }
  FOR(r, 2) ACROSS_ROW(totals[r], ADD);

  // A row's maximum and total go into the slice that pads it.
  __local float4* staged = (__local float4*)PANELS_START;
  __local float4* own = staged + (share * TILE_QUERIES + own_queries) * STAGED_STRIDE;
  barrier(CLK_LOCAL_MEM_FENCE);
  stage_sums(PASS_ARGS, sums, VALUE_COLUMNS, own, STAGED_STRIDE);
  if (MOD(LANE, 4) == 0) {
    FOR(r, 2)
      own[(SUM_ROW + 8 * r) * STAGED_STRIDE + VALUE_COLUMNS / 4] =
          (float4)(maxima[r], totals[r], 0.0f, 0.0f);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  finish_tile(PASS_ARGS, batch, first_query, first_slice, staged);
}
