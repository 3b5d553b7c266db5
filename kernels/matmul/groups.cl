// Channel groups, for the input loaders of convolutions. If the product is GROUPED, each group of
// channels is a product of its own. Schedules count the result's slices as if every group had
// `padded_slices` of them, so that no tile lies in two groups.

#if GROUPED
#define TAP_SLICES args.group_inputs
#define GROUP_OF(slice) DIV(slice, args.padded_slices)
#define DST_SLICE(slice)                                                    \
  (MOD(slice, args.padded_slices) < args.group_outputs                      \
       ? GROUP_OF(slice) * args.group_outputs + MOD(slice, args.padded_slices) : INT_MAX)
#else
#define TAP_SLICES args.src.Slices()
#define GROUP_OF(slice) 0
#define DST_SLICE(slice) (slice)
#endif

#define PRODUCT_ROWS args.dst.Rows()
#define DST_ROW(row) (row)
#define WEIGHTS_MATRIX(row) 0
