// Input loader for a batch of matrices, which may be broadcast or transposed. Schedules count the
// rows as if every matrix had `padded_rows` of them, so that no tile lies in two matrices.
// LEFT_MATRIX and RIGHT_MATRIX give each operand's matrix for a number in the result's batch.

#include "matmul/input_type.cl"
#include "matmul/zero_points.cl"

#define BATCH_OF(row) min(DIV(row, args.padded_rows), args.matrices - 1)
#define PRODUCT_ROWS (args.matrices * args.padded_rows)
#define DST_SLICE(slice) (slice)
#define DST_ROW(row)                                                   \
  ((((row) < PRODUCT_ROWS) & (MOD(row, args.padded_rows) < args.rows)) \
       ? BATCH_OF(row) * args.rows + MOD(row, args.padded_rows) : INT_MAX)
#define WEIGHTS_MATRIX(row) RIGHT_MATRIX(BATCH_OF(row))

// Return the matrix in z, and the row of that matrix in w.
INLINE int4 locate_row(ARGS, const int row, const int slice) {
  return (int4)(0, 0, LEFT_MATRIX(BATCH_OF(row)),
                min(MOD(row, args.padded_rows), args.rows - 1));
}

INLINE INPUT_SLICE read_input(ARGS, const int4 cursor, const int any_k) {
  const int k = args.ragged ? min(any_k, args.depth - 1) : any_k;
  const int row = cursor.z * args.rows + cursor.w, channels_left = args.input_channels - 4 * any_k;
#if TRANSPOSED_INPUT
  const int4 at =
      (cursor.z * args.input_channels + slice_channels(k, args.input_channels)) * args.rows +
      cursor.w;
  const args.src::type stored = (args.src::type)(args.src.ReadFlat(at.x), args.src.ReadFlat(at.y),
                                                 args.src.ReadFlat(at.z), args.src.ReadFlat(at.w));
#if INTEGERS
  return first_lanes_int(INPUT(stored), channels_left);
#else
  return AS_INPUT(first_lanes_float(stored, channels_left));
#endif
#elif INTEGERS
  return first_lanes_int(INPUT(args.src.ReadRow(row, k)), channels_left);
#elif HALF_PRODUCTS
  const uint2 stored = args.src.ReadRowHalves(row, k);
  return k == any_k ? stored : (uint2)(0);
#else
  const float4 stored = args.src.ReadRow(row, k);
  return k == any_k ? stored : (float4)(0.0f);
#endif
}

#if PANELS
INLINE void copy_input(ARGS, const int4 cursor, const int k, const bool row_exists,
                       __local uint4* to) {
  const bool exists = !args.ragged || k < args.depth;
#if HALF_PRODUCTS
  args.src.ReadRowHalvesPairTo(to, row_exists & exists, cursor.z * args.rows + cursor.w,
                               exists ? k : 0);
#else
  args.src.ReadRowTo(to, row_exists & exists, cursor.z * args.rows + cursor.w, exists ? k : 0);
#endif
}
#endif
