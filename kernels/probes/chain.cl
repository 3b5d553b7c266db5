// A stage of the self-test for chains: each element comes from the far end of the stage before,
// so from another group.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int index = tile * GROUP_SIZE + LANE;
  args.dst.Write(args.src.Read(args.last - index) + 1, index);
}
