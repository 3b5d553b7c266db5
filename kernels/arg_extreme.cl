// The first index of the LARGEST, or else smallest, element along an axis of `count` elements that
// lie `step` apart. A work item makes one slice.

INLINE int search(ARGS, const int row, const int channel) {
  const int output = row * args.dst.Channels() + min(channel, args.dst.Channels() - 1);
  const int first = DIV(output, args.step) * args.count * args.step + MOD(output, args.step);
  args.src::scalar_type best = args.src.ReadFlat(first);
  int found = 0;
  for (int index = 1; index < args.count; ++index) {
    const args.src::scalar_type value = args.src.ReadFlat(first + index * args.step);
    bool wins = LARGEST ? value > best : value < best;
#if FLOATS
    wins = wins || (isnan(best) && !isnan(value));
#endif
    if (wins) {
      best = value;
      found = index;
    }
  }
  return found;
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  if (row < args.dst.Rows()) {
    const args.dst::type found =
        (args.dst::type)(search(PASS_ARGS, row, 4 * s), search(PASS_ARGS, row, 4 * s + 1),
                         search(PASS_ARGS, row, 4 * s + 2), search(PASS_ARGS, row, 4 * s + 3));
    args.dst.WriteRow(found, row, s);
  }
}
