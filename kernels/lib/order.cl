// The comparison for a stable sort of each row of `keys`. NaN sorts after every number. The index
// `count`, which pads runs, sorts last of all.

#define KEY args.keys::scalar_type

INLINE args.keys::scalar_type key_at(ARGS, const int row, const int position) {
  return args.keys.ReadFlat(row * args.count + min(position, args.count - 1));
}

INLINE bool precedes(ARGS, const KEY a, const int i, const KEY b, const int j) {
  bool is_better = DESCENDING ? a > b : a < b, is_equal = a == b;
#if FLOATS
  is_better |= isnan(b) & !isnan(a);
  is_equal |= isnan(a) & isnan(b);
#endif
  return (is_equal | (i == args.count) | (j == args.count)) ? i < j : is_better;
}
