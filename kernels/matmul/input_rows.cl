// Input loader for a fully connected layer or a 1x1 convolution: the matrix is the tensor itself.

#include "matmul/groups.cl"
#include "matmul/input_type.cl"

// Return the first input slice of the channel group in z, and the row in w.
INLINE int4 locate_row(ARGS, const int row, const int slice) {
  return (int4)(0, 0, GROUP_OF(slice) * TAP_SLICES, min(row, args.dst.Rows() - 1));
}

INLINE INPUT_SLICE read_input(ARGS, const int4 cursor, const int any_k) {
  const bool exists = !args.ragged || any_k < args.depth;
  const int k = (exists ? any_k : 0) + (GROUPED ? cursor.z : 0);
#if PAIRED_READS
  const uint4 value = args.src.ReadRowHalvesPair(cursor.w, k);
#elif HALF_PRODUCTS
  const uint2 value = args.src.ReadRowHalves(cursor.w, k);
#else
  const args.src::type value = args.src.ReadRow(cursor.w, k);
#endif
  return exists ? value : (INPUT_SLICE)(0);
}

#if PANELS
INLINE void copy_input(ARGS, const int4 cursor, const int any_k, const bool row_exists,
                       __local uint4* to) {
  const bool exists = !args.ragged || any_k < args.depth;
  const int k = (exists ? any_k : 0) + (GROUPED ? cursor.z : 0);
#if HALF_PRODUCTS
  args.src.ReadRowHalvesPairTo(to, row_exists & exists, cursor.w, k);
#else
  args.src.ReadRowTo(to, row_exists & exists, cursor.w, k);
#endif
}
#endif
