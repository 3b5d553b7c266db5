// Attention over a cache, of which it reads only the keys that the mask leaves visible. `keys` is
// [key head][position][channel], and `values` is [key head][channel][position].
//
// A tile is QUERIES tokens of one head, and one of SPLITS equal parts of their keys. It takes CHUNK
// keys at a time, with a running maximum. With several parts, it writes what merge_splits.cl reads.
//
// If it APPENDS, the one token's key and value are computed here. One tile of each key head stores
// them, and all tiles use their own copies, so that none has to wait for that store.

#include "language/masked_score.cl"

#if APPENDS
#include "language/store_head.cl"
#define STORE_KEY(value, index) args.new_keys.StoreFlat(value, index)
#define STORE_VALUE(value, index) args.new_values.StoreFlat(value, index)
#define KEY_POSITION (clamp(args.key_starts.ReadFlat(2), 0, args.length - 1) ^ HIDDEN_ZERO)
#define VALUE_POSITION (clamp(args.value_starts.ReadFlat(3), 0, args.length - 1) ^ HIDDEN_ZERO)
#else
#define KEY_POSITION -1
#define VALUE_POSITION -1
#endif
// What is being stored must not be read. Another place is read instead, since a branch would make
// each read wait for the one before it.
#define AVOIDING(index, stored) (APPENDS && (index) == (stored) ? !(index) : (index))

#define CHANNELS (4 * HEAD_SLICES)
// For the scores, the work items of one key divide its queries and then its channels.
#define KEY_ITEMS (GROUP_SIZE / CHUNK)
#define QUERY_PARTS (KEY_ITEMS < QUERIES ? KEY_ITEMS : QUERIES)
#define DEPTH_PARTS (KEY_ITEMS / QUERY_PARTS)
#define PART_QUERIES (QUERIES / QUERY_PARTS)
#define PART_SLICES ((HEAD_SLICES + DEPTH_PARTS - 1) / DEPTH_PARTS)
#define SCORES (QUERIES * CHUNK)
#define OWN_SCORES ((SCORES + GROUP_SIZE - 1) / GROUP_SIZE)
// For the values, KEY_LANES work items share a channel, and each takes RUNS runs of four keys.
#define CHANNEL_LANES (GROUP_SIZE / KEY_LANES)
#define OWN_CHANNELS ((CHANNELS + CHANNEL_LANES - 1) / CHANNEL_LANES)
#define OWN_CHANNEL(j) ((j) * CHANNEL_LANES + DIV(LANE, KEY_LANES))
#define RUNS (CHUNK / 4 / KEY_LANES)
#define OWN_RUN(i) ((i) * KEY_LANES + MOD(LANE, KEY_LANES))

// Return the first key of the tile, which begins a slice, and the end of its keys.
INLINE int2 keys_of_tile(ARGS, const int first_token, const int split) {
  int first = INT_MAX, end = 0;
#pragma unroll
  for (int q = 0; q < QUERIES; ++q) {
    const int4 extent = args.extents.ReadRow(min(first_token + q, args.tokens - 1), 0);
    first = min(first, extent.x & ~3), end = max(end, extent.y);
  }
  const int share = DIV(end - first + 4 * SPLITS - 1, 4 * SPLITS) * 4;
  return (int2)(first + split * share, min(end, first + (split + 1) * share));
}

// Return the maximum of a query's scores so far, of which `peaks` has eight parts.
INLINE float peak_of(ARGS, const __local float4* peaks, const int q) {
  const float4 four = fmax(peaks[2 * q], peaks[2 * q + 1]);
  return fmax(fmax(four.x, four.y), fmax(four.z, four.w));
}

// Write this item's parts of one key's scores. The key at `fresh` comes from `heads`.
INLINE void multiply_key(ARGS, const int key_head, const int key, const int fresh,
                         const __local float4* heads, __local float* scores) {
  const int row = key_head * args.length + AVOIDING(key, fresh);
  const int item = DIV(LANE, CHUNK), part = DIV(item, QUERY_PARTS);
  const int first_query = MOD(item, QUERY_PARTS) * PART_QUERIES;
  float4 sums[PART_QUERIES];
#pragma unroll
  for (int q = 0; q < PART_QUERIES; ++q) sums[q] = (float4)(0.0f);
#if LIMITS_UNROLLING
#pragma unroll 1
#else
#pragma unroll 8
#endif
  for (int i = 0; i < PART_SLICES; ++i) {
    const int s = part * PART_SLICES + i;
    if (HEAD_SLICES % DEPTH_PARTS == 0 || s < HEAD_SLICES) {
      float4 slice = args.keys.ReadRow(row, s);
      if (APPENDS) slice = select(slice, heads[HEAD_SLICES + s], (int4)(key) == fresh);
#pragma unroll
      for (int q = 0; q < PART_QUERIES; ++q)
        sums[q] += slice * heads[(first_query + q) * HEAD_SLICES + s];
    }
  }
  __local float* own = scores + part * SCORES + first_query * CHUNK + MOD(LANE, CHUNK);
#pragma unroll
  for (int q = 0; q < PART_QUERIES; ++q) own[q * CHUNK] = dot(sums[q], (float4)(1.0f));
}

// Read this item's runs of one channel's values, with zeros from `end` on. The value at `fresh`
// comes from `heads`.
INLINE void read_runs(ARGS, const int key_head, const int channel, const int first, const int end,
                      const int fresh, const __local float4* heads, float4* runs) {
  const int row = key_head * CHANNELS + channel;
#if APPENDS
  float around[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int position = min((fresh & ~3) + i, args.length - 1);
    around[i] = args.values.ReadFlat(row * args.length + AVOIDING(position, fresh));
  }
  const float4 fresh_run = select((float4)(around[0], around[1], around[2], around[3]),
                                  (float4)(((const __local float*)heads)[2 * CHANNELS + channel]),
                                  (int4)(0, 1, 2, 3) == (fresh & 3));
#endif
#pragma unroll
  for (int i = 0; i < RUNS; ++i) {
    const int any_run = DIV(first, 4) + OWN_RUN(i), run = min(any_run, DIV(end - 1, 4));
    float4 slice = args.values.ReadRow(row, AVOIDING(run, fresh >> 2));
#if APPENDS
    slice = select(slice, fresh_run, (int4)(run) == fresh >> 2);
#endif
    runs[i] = select((float4)(0.0f), slice, 4 * any_run + (int4)(0, 1, 2, 3) < end);
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int split = MOD(tile, SPLITS), head = MOD(DIV(tile, SPLITS), args.heads);
  const int first_token = DIV(tile, SPLITS * args.heads) * QUERIES;
  const int key_head = DIV(head, args.sharing);
  __local float4* peaks = scratch;
  __local float4* heads = peaks + 2 * QUERIES;  // The queries, and the new key and value.
  __local float* scores = (__local float*)(heads + (QUERIES + 2 * APPENDS) * HEAD_SLICES);

#if APPENDS
  const bool stores = split == 0 && MOD(head, args.sharing) == 0;
  // Each of the three begins at a multiple of 32 items, which then do not wait for each other.
  const int span = (HEAD_SLICES + 31) / 32 * 32;
  for (int i = LANE; i < 3 * span; i += GROUP_SIZE) {
    const int s = MOD(i, span), role = DIV(i, span);
    if (s < HEAD_SLICES) {
      float4 slice;
      if (role == 0) {
        slice = read_query(PASS_ARGS, head, 0, s);
      } else if (role == 1) {
        slice = read_key(PASS_ARGS, key_head, 0, s);
        if (stores) {
          STORE_HEAD_SLICE(STORE_KEY, 0, slice, key_head, KEY_POSITION, s);
        }
      } else {
        slice = read_value(PASS_ARGS, key_head, 0, s);
        if (stores) {
          STORE_HEAD_SLICE(STORE_VALUE, 1, slice, key_head, VALUE_POSITION, s);
        }
      }
      heads[role * HEAD_SLICES + s] = slice;
    }
  }
#else
  for (int i = LANE; i < QUERIES * HEAD_SLICES; i += GROUP_SIZE) {
    const int token = min(first_token + DIV(i, HEAD_SLICES), args.tokens - 1);
    heads[i] = read_query(PASS_ARGS, head, token, MOD(i, HEAD_SLICES));
  }
#endif
  for (int i = LANE; i < 2 * QUERIES; i += GROUP_SIZE) peaks[i] = (float4)(-FLT_MAX);
  const int2 range = keys_of_tile(PASS_ARGS, first_token, split);
  const int key_position = KEY_POSITION, value_position = VALUE_POSITION;
  barrier(CLK_LOCAL_MEM_FENCE);

  float sums[QUERIES][OWN_CHANNELS] = {{0.0f}}, totals[QUERIES] = {0.0f}, seen_peaks[QUERIES];
#pragma unroll
  for (int q = 0; q < QUERIES; ++q) seen_peaks[q] = -FLT_MAX;
#pragma unroll 1
  for (int first = range.x; first < range.y; first += CHUNK) {
    const int key = first + MOD(LANE, CHUNK), valid_key = min(key, range.y - 1);
    float4 values[OWN_CHANNELS][RUNS];
    args.mask::scalar_type masks[OWN_SCORES];
#pragma unroll
    for (int j = 0; j < OWN_CHANNELS; ++j) {
      const int channel = min(OWN_CHANNEL(j), CHANNELS - 1);
      read_runs(PASS_ARGS, key_head, channel, first, range.y, value_position, heads, values[j]);
    }
#pragma unroll
    for (int i = 0; i < OWN_SCORES; ++i) {
      const int token = min(first_token + DIV(i * GROUP_SIZE + LANE, CHUNK), args.tokens - 1);
      masks[i] = args.mask.ReadFlat(token * args.length + valid_key);
    }
    multiply_key(PASS_ARGS, key_head, valid_key, key_position, heads, scores);
    barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll
    for (int i = 0; i < OWN_SCORES; ++i) {
      const int index = i * GROUP_SIZE + LANE;
      if (index < SCORES) {
        float score = -INFINITY;
        if (key < range.y) {
          score = scores[index];
#pragma unroll
          for (int part = 1; part < DEPTH_PARTS; ++part) score += scores[part * SCORES + index];
          score = masked_score(PASS_ARGS, score, masks[i]);
        }
        scores[index] = score;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = LANE; i < 8 * QUERIES; i += GROUP_SIZE) {
      float peak = ((__local float*)peaks)[i];
#pragma unroll
      for (int k = 0; k < CHUNK; k += 8)
        peak = fmax(peak, scores[DIV(i, 8) * CHUNK + k + MOD(i, 8)]);
      ((__local float*)peaks)[i] = peak;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = LANE; i < SCORES; i += GROUP_SIZE)
      scores[i] = exp(scores[i] - peak_of(PASS_ARGS, peaks, DIV(i, CHUNK)));
    barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll
    for (int q = 0; q < QUERIES; ++q) {
      const float peak = peak_of(PASS_ARGS, peaks, q), decay = exp(seen_peaks[q] - peak);
      seen_peaks[q] = peak;
      totals[q] *= decay;
#pragma unroll
      for (int j = 0; j < OWN_CHANNELS; ++j) sums[q][j] *= decay;
#pragma unroll
      for (int i = 0; i < RUNS; ++i) {
        const float4 weights = ((__local float4*)scores)[q * CHUNK / 4 + OWN_RUN(i)];
        totals[q] += dot(weights, (float4)(1.0f));
#pragma unroll
        for (int j = 0; j < OWN_CHANNELS; ++j) sums[q][j] += dot(weights, values[j][i]);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  // The sums of a channel's lanes meet as [lane][query][channel], with a slice for the total.
#pragma unroll
  for (int q = 0; q < QUERIES; ++q) {
    __local float* row = scores + (MOD(LANE, KEY_LANES) * QUERIES + q) * (CHANNELS + 4);
#pragma unroll
    for (int j = 0; j < OWN_CHANNELS; ++j) {
      if (OWN_CHANNEL(j) < CHANNELS) row[OWN_CHANNEL(j)] = sums[q][j];
    }
    if (LANE < KEY_LANES)
      ((__local float4*)row)[HEAD_SLICES] = (float4)(0.0f, totals[q], 0.0f, 0.0f);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = LANE; i < QUERIES * (HEAD_SLICES + 1); i += GROUP_SIZE) {
    const int q = DIV(i, HEAD_SLICES + 1), s = MOD(i, HEAD_SLICES + 1);
    float4 sum = (float4)(0.0f);
    float total = 0.0f;
#pragma unroll
    for (int lane = 0; lane < KEY_LANES; ++lane) {
      const __local float4* row =
          (__local float4*)scores + (lane * QUERIES + q) * (HEAD_SLICES + 1);
      sum += row[s];
      total += row[HEAD_SLICES].y;
    }
#if IS_SPLIT
    if (s == HEAD_SLICES) sum.x = seen_peaks[0];
    args.dst.WriteRow(sum, tile, s);
#else
    const int index = head * args.head_step + (first_token + q) * args.token_step + s;
    if (s < HEAD_SLICES && first_token + q < args.tokens)
      args.dst.WriteRow(sum / total, DIV(index, args.dst.Slices()), MOD(index, args.dst.Slices()));
#endif
  }
}
