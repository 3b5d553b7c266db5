// Cuts each row of keys into `runs` runs of `length` keys, a power of two, and writes the indices
// of the first `kept` keys of each sorted run. A work group sorts SPAN keys in local memory with a
// bitonic network.

#include "lib/order.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  __local KEY* keys = (__local KEY*)scratch;
  __local int* positions = (__local int*)(keys + SPAN);
  const int first_run = tile * DIV(SPAN, args.length);
  for (int slot = LANE; slot < SPAN; slot += GROUP_SIZE) {
    const int run = first_run + DIV(slot, args.length);
    const int position =
        min(MOD(run, args.runs) * args.length + MOD(slot, args.length), args.count);
    positions[slot] = position;
    keys[slot] = key_at(PASS_ARGS, min(DIV(run, args.runs), args.dst.Rows() - 1), position);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  // Merge the sorted halves of each block of `size`: first against the mirrored other half, then at
  // decreasing strides.
  for (int size = 2, stride = 1; size <= args.length;) {
    for (int pair = LANE; pair < SPAN / 2; pair += GROUP_SIZE) {
      const int low = 2 * pair - (pair & (stride - 1));
      const int high = low ^ (2 * stride == size ? size - 1 : stride);
      const KEY a = keys[low], b = keys[high];
      const int i = positions[low], j = positions[high];
      if (precedes(PASS_ARGS, b, j, a, i)) {
        keys[low] = b;
        keys[high] = a;
        positions[low] = j;
        positions[high] = i;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const bool merged = stride == 1;
    stride = merged ? size : stride / 2;
    size = merged ? 2 * size : size;
  }
  for (int slot = 4 * LANE; slot < SPAN; slot += 4 * GROUP_SIZE) {
    const int run = first_run + DIV(slot, args.length), rank = MOD(slot, args.length);
    const int row = DIV(run, args.runs), s = (MOD(run, args.runs) * args.kept + rank) / 4;
    if (row < args.dst.Rows() && rank < args.kept) {
      args.dst.WriteRow(vload4(0, positions + slot), row, s);
    }
  }
}
