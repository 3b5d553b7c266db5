// The dot products of slice k of the input with the same slice of four rows of the weights.

#include "conv_terms.cl"

INLINE args.dst::scalar_type multiply_row(ARGS, const args.dst::type input, const int row,
                                          const int k) {
  const args.dst::type weights = SUMMED(WEIGHT(args.weights.ReadRow(row, k)));
#if INTEGERS
  const args.dst::type terms = input * weights;
  return terms.x + terms.y + terms.z + terms.w;
#else
  return dot(input, weights);
#endif
}

INLINE args.dst::type multiply_rows(ARGS, const args.src::type stored, const int4 rows,
                                    const int k) {
#if INTEGERS
  const args.dst::type input = SUMMED(first_lanes_int(INPUT(stored), args.src.Channels() - 4 * k));
#else
  const args.dst::type input = stored;
#endif
  return (args.dst::type)(
      multiply_row(PASS_ARGS, input, rows.x, k), multiply_row(PASS_ARGS, input, rows.y, k),
      multiply_row(PASS_ARGS, input, rows.z, k), multiply_row(PASS_ARGS, input, rows.w, k));
}
