// The comparison for a stable sort of each row of `keys`. NaN sorts after every number. The index
// `count`, which pads runs, sorts last of all.

#define KEY args.keys::scalar_type

INLINE args.keys::scalar_type key_at(ARGS, const int row, const int position) {
  return args.keys.ReadFlat(row * args.count + min(position, args.count - 1));
}

INLINE bool precedes(ARGS, const KEY a, const int i, const KEY b, const int j) {
  if (i == args.count || j == args.count) return i < j;
#if FLOATS
  if (isnan(a) || isnan(b)) return isnan(b) && (i < j || !isnan(a));
#endif
  return a == b ? i < j : DESCENDING ? a > b : a < b;
}
