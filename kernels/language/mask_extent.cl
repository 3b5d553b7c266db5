// Finds the first key that a row of a mask leaves visible, and the end of those. A key is hidden if
// it is false, or if it lies HIDDEN_BELOW or more below the row's maximum. A row in which all keys
// are equal has them all. A work group takes one row.

#define HIDDEN_BELOW 5000.0f
// Maps the bits of a float to an int in the same order, and back.
#define ORDERED(bits) ((bits) ^ ((bits) >> 31 & INT_MAX))
#if BOOLEAN
#define MASK(key) (args.mask.ReadFlat(tile * args.mask.Channels() + (key)) ? 0.0f : -FLT_MAX)
#else
#define MASK(key) args.mask.ReadFlat(tile * args.mask.Channels() + (key))
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  __local int* found = (__local int*)scratch;  // The maximum, the first key and the end.
  if (LANE == 0) found[0] = INT_MIN, found[1] = INT_MAX, found[2] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  float peak = -INFINITY;
  for (int key = LANE; key < args.mask.Channels(); key += GROUP_SIZE) peak = fmax(peak, MASK(key));
  atomic_max(found, ORDERED(as_int(peak)));
  barrier(CLK_LOCAL_MEM_FENCE);
  const float lowest = as_float(ORDERED(found[0])) - HIDDEN_BELOW;
  int first = INT_MAX, end = 0;
  for (int key = LANE; key < args.mask.Channels(); key += GROUP_SIZE) {
    if (!(MASK(key) < lowest)) first = min(first, key), end = key + 1;
  }
  if (end) atomic_min(found + 1, first), atomic_max(found + 2, end);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (LANE == 0) args.dst.WriteRow((int4)(found[1], found[2], 0, 0), tile, 0);
}
