// Runs the fused code on a work item's results, and stores them. Each of the `count` values has a
// row and a slice, which may lie past the tensor's end. All reads of the fused code come before the
// first store: the compiler cannot move a read past a store, so they would otherwise be serialized.

#define WRITE_RESULTS(count, value_of, row_of, slice_of)              \
  _Pragma("unroll") for (int i = 0; i < (count); ++i)                 \
    value_of = finish_result(PASS_ARGS, value_of, row_of, slice_of);  \
  _Pragma("unroll") for (int i = 0; i < (count); ++i)                 \
    store_result(PASS_ARGS, value_of, row_of, slice_of)

// WRITE_RESULTS for a schedule, whose rows and slices include its input loader's padding.
#define WRITE_PRODUCTS(count, value_of, row_of, slice_of) \
  WRITE_RESULTS(count, value_of, DST_ROW(row_of), DST_SLICE(slice_of))

INLINE args.dst::type finish_result(ARGS, args.dst::type value, const int row, const int s) {
  args.dst.Link(value, min(row, args.dst.Rows() - 1), min(s, args.dst.Slices() - 1));
  return value;
}

INLINE void store_result(ARGS, const args.dst::type value, const int row, const int s) {
  if (row < args.dst.Rows() && s < args.dst.Slices()) args.dst.StoreRow(value, row, s);
}
