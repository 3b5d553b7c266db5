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
  // decreasing strides. A half has only its first `top` keys in order, so larger blocks cost less.
  for (int size = 2, stride = 1; size <= args.length;) {
    const bool mirrors = 2 * stride == size;
    const int pairs = mirrors ? min(stride, args.top) : min(size, args.top) / 2;  // In a block.
    const int pair_bits = 31 - clz(pairs);
    for (int pair = LANE; pair < DIV(SPAN, size) * pairs; pair += GROUP_SIZE) {
      const int block = (pair >> pair_bits) * size, i = pair & (pairs - 1);
      const int low = block + 2 * i - (i & (stride - 1));
      const int high = low + stride + (mirrors ? pairs - 1 - 2 * i : 0);
      const KEY a = keys[low], b = keys[high];
      const int first = positions[low], second = positions[high];
      const bool swaps = precedes(PASS_ARGS, b, second, a, first);
      keys[low] = swaps ? b : a;
      keys[high] = swaps ? a : b;
      positions[low] = swaps ? second : first;
      positions[high] = swaps ? first : second;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const bool merged = stride == 1;
    stride = merged ? size : min(stride, args.top) / 2;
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
