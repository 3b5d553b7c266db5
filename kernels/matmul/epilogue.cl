// Runs the linked code on a work item's results, and stores them. Each of the `count` values has a
// row and a slice, which may lie past the tensor's end. All linked reads come before the first
// store: the compiler cannot move a read past a store, so each read would otherwise wait its turn.

#define WRITE_RESULTS(count, value_of, row_of, slice_of)              \
  _Pragma("unroll") for (int i = 0; i < (count); ++i)                 \
    value_of = finish_result(PASS_ARGS, value_of, row_of, slice_of);  \
  _Pragma("unroll") for (int i = 0; i < (count); ++i)                 \
    store_result(PASS_ARGS, value_of, row_of, slice_of)

// For a schedule, which counts rows and slices with the padding that its input loader adds.
#define WRITE_PRODUCTS(count, value_of, row_of, slice_of) \
  WRITE_RESULTS(count, value_of, DST_ROW(row_of), DST_SLICE(slice_of))

INLINE args.dst::type finish_result(ARGS, args.dst::type value, const int row, const int s) {
  args.dst.Link(value, min(row, args.dst.Rows() - 1), min(s, args.dst.Slices() - 1));
  return value;
}

INLINE void store_result(ARGS, const args.dst::type value, const int row, const int s) {
  if (row < args.dst.Rows() && s < args.dst.Slices()) args.dst.StoreRow(value, row, s);
}
