// The operands of matmul/attention_mma.cl for many tokens' attention over a cache, which
// cached_attention.cl describes. The batch is the heads, and the queries are the tokens.

#include "language/masked_score.cl"
#include "matmul/tensor_operand.cl"

#if HALF_PRODUCTS
#define OPERAND uint2
#define AS_OPERAND(slice) pack_half4(slice)
#else
#define OPERAND float4
#define AS_OPERAND(slice) (slice)
#endif
#define DEPTH_SLICES HEAD_SLICES
#define VALUE_SLICES HEAD_SLICES
#define KEYS_TRANSPOSED true
#define VALUES_TRANSPOSED true

#define QUERIES_AT(head) ((head) * args.query_count)
#define READ_QUERIES(row, s) \
  AS_OPERAND(read_query(PASS_ARGS, DIV(row, args.query_count), MOD(row, args.query_count), s))

// Return the first key that any of the queries sees, and the end of those.
INLINE int2 visible_keys(ARGS, const int first_query, const int queries, __local float4* scratch) {
  float first = INFINITY, end = 0.0f;
  for (int i = 0; i < queries; i += SUB_GROUP_SIZE) {
    const int query = first_query + min(i + UNIT_LANE, queries - 1);
    const int4 extent = args.extents.ReadRow(min(query, args.query_count - 1), 0);
    first = fmin(first, (float)extent.x), end = fmax(end, (float)extent.y);
  }
#pragma unroll
  for (int mask = 1; mask < SUB_GROUP_SIZE; mask *= 2) {
    first = fmin(first, exchange_lanes(PASS_ARGS, first, mask, scratch));
    end = fmax(end, exchange_lanes(PASS_ARGS, end, mask, scratch));
  }
  return convert_int2((float2)(first, end));
}

// A matrix is the visible keys, and its key head. The rest of a cache may hold anything.
#define MATRIX int4
#define KEY_MATRIX(head, visible) (int4)(visible, DIV(head, args.sharing), 0)
#define VALUE_MATRIX KEY_MATRIX
#define IS_VISIBLE(s, visible) \
  ((4 * (s) + (int4)(0, 1, 2, 3) >= (visible).x) & (4 * (s) + (int4)(0, 1, 2, 3) < (visible).y))

INLINE OPERAND read_keys(ARGS, const int4 matrix, const int key, const int any_s) {
  const int row = matrix.z * args.length + min(key, matrix.y - 1), s = min(any_s, HEAD_SLICES - 1);
#if HALF_PRODUCTS
  return args.keys.ReadRowHalves(row, s);
#else
  return args.keys.ReadRow(row, s);
#endif
}

INLINE OPERAND read_values(ARGS, const int4 matrix, const int channel, const int s) {
  const int row = matrix.z * 4 * HEAD_SLICES + min(channel, 4 * HEAD_SLICES - 1);
  const float4 slice = args.values.ReadRow(row, min(s, args.values.Slices() - 1));
  return AS_OPERAND(select((float4)(0.0f), slice, IS_VISIBLE(s, matrix)));
}

#define FINISH_SCORES(scores, head, query, s, visible) \
  finish_scores(PASS_ARGS, scores, query, s, visible)
INLINE float4 finish_scores(ARGS, const float4 scores, const int query, const int s,
                            const int2 visible) {
  const args.mask::type mask =
      args.mask.ReadRow(min(query, args.query_count - 1), min(s, args.mask.Slices() - 1));
#define MASKED(lane) masked_score(PASS_ARGS, scores.lane, mask.lane)
  const float4 masked = (float4)(MASKED(x), MASKED(y), MASKED(z), MASKED(w));
  return select((float4)(-INFINITY), masked, IS_VISIBLE(s, visible));
}

INLINE float4 weight_at(ARGS, const float4 distance) { return normal_exp2(distance * M_LOG2E_F); }

#define RESULT_INDEX(head, query, s) ((head) * args.head_step + (query) * args.token_step + (s))
#define RESULT_ROW(head, query, s) DIV(RESULT_INDEX(head, query, s), args.dst.Slices())
#define RESULT_SLICE(head, query, s) MOD(RESULT_INDEX(head, query, s), args.dst.Slices())
