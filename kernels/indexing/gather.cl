// dst[batch, outer, pick, inner] = src[batch, outer, indices[batch, pick], inner], or zero where
// the index is outside [0, `extent`).

INLINE int source_of(ARGS, const int index) {
  const int picked = DIV(index, args.inner), block = DIV(picked, args.picks);
  const args.indices::scalar_type at =
      args.indices.ReadFlat(DIV(block, args.outer) * args.picks + MOD(picked, args.picks));
  if (at < 0 || at >= args.extent) return -1;
  return (block * args.extent + (int)at) * args.inner + MOD(index, args.inner);
}

#include "lib/move.cl"
