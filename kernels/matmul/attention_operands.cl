// The operands of attention, which may lie in their tensors with the axes in any order.
// KEYS_TRANSPOSED: each key is a row. Reads past the end of a matrix repeat its last line or slice.

#include "matmul/tensor_operand.cl"

// The first row of a matrix in its tensor. There are three batch axes, of which 0 is the innermost.
#define FIRST_ROW(batch, size0, size1, step0, step1, step2)                 \
  (MOD(batch, size0) * (step0) + MOD(DIV(batch, size0), size1) * (step1) + \
   DIV(DIV(batch, size0), size1) * (step2))
#define QUERIES_AT(batch)                                                     \
  FIRST_ROW(batch, args.queries_size0, args.queries_size1, args.queries_step0, \
            args.queries_step1, args.queries_step2)
#define KEYS_AT(batch)                                                                   \
  FIRST_ROW(batch, args.keys_size0, args.keys_size1, args.keys_step0, args.keys_step1, \
            args.keys_step2)
#define VALUES_AT(batch)                                                                         \
  FIRST_ROW(batch, args.values_size0, args.values_size1, args.values_step0, args.values_step1, \
            args.values_step2)
#define RESULT_AT(batch)                                                                         \
  FIRST_ROW(batch, args.result_size0, args.result_size1, args.result_step0, args.result_step1, \
            args.result_step2)

#if HALF_PRODUCTS
#define OPERAND uint2
#define READ_QUERIES(row, s) args.queries.ReadRowHalves((row), (s))
#define READ_KEYS(row, s) args.keys.ReadRowHalves((row), (s))
#define READ_VALUES(row, s) args.values.ReadRowHalves((row), (s))
#else
#define OPERAND float4
#define READ_QUERIES(row, s) args.queries.ReadRow((row), (s))
#define READ_KEYS(row, s) args.keys.ReadRow((row), (s))
#define READ_VALUES(row, s) args.values.ReadRow((row), (s))
#endif

INLINE OPERAND read_keys(ARGS, const int first_row, const int line, const int s) {
  const int lines = KEYS_TRANSPOSED ? args.key_count : args.queries.Channels();
  return READ_KEYS(first_row + min(line, lines - 1) * args.keys_row_step,
                   min(s, args.keys.Slices() - 1));
}

INLINE OPERAND read_values(ARGS, const int first_row, const int key, const int s) {
  return READ_VALUES(first_row + min(key, args.key_count - 1) * args.values_row_step,
                     min(s, args.values.Slices() - 1));
}

// Run the fused code, such as a scale and a mask, on slice `any_s` of a query's scores. As in
// softmax.cl, a negative beta negates them.
INLINE float4 link_scores(ARGS, float4 scores, const int batch, const int query, const int any_s) {
  const int s = min(any_s, DIV(args.key_count - 1, 4));
  args.scores.Link(scores, batch * args.query_count + min(query, args.query_count - 1), s);
  return args.beta < 0.0f ? -scores : scores;
}

// Give the keys past the end minus infinity.
INLINE float4 without_spare_keys(ARGS, const float4 scores, const int s) {
  return select((float4)(-INFINITY), scores, 4 * s + (int4)(0, 1, 2, 3) < args.key_count);
}

INLINE float4 finish_scores(ARGS, const float4 scores, const int batch, const int query,
                            const int s) {
  return without_spare_keys(PASS_ARGS, link_scores(PASS_ARGS, scores, batch, query, s), s);
}

// Return the softmax's unnormalized weight for scores at `distance` from the running maximum.
INLINE float4 weight_at(ARGS, const float4 distance) {
  if (args.beta == 0.0f) return select((float4)(1.0f), (float4)(0.0f), distance == -INFINITY);
  return normal_exp2(distance * (fabs(args.beta) * M_LOG2E_F));
}

// For the tiled kernels. Every query sees every key, and a matrix is known by its first row.
#define DEPTH_SLICES args.queries.Slices()
#define VALUE_SLICES args.dst.Slices()
#define VALUES_TRANSPOSED false
#define MATRIX int
#define KEY_MATRIX(batch, visible) KEYS_AT(batch)
#define VALUE_MATRIX(batch, visible) VALUES_AT(batch)
#define FINISH_SCORES(scores, batch, query, s, visible) \
  finish_scores(PASS_ARGS, scores, batch, query, s)
#define RESULT_ROW(batch, query, s) (RESULT_AT(batch) + (query) * args.result_row_step)
#define RESULT_SLICE(batch, query, s) (s)
INLINE int2 visible_keys(ARGS, const int first_query, const int queries, __local float4* scratch) {
  return (int2)(0, args.key_count);
}
