// Writes src over a block of dst, at the offsets `starts`, which are clamped so that src fits. The
// rest of dst stays as it is. A work item moves one element. Axis 0 is the innermost.

#define AXIS(number, size, count)                                                    \
  if (number <= args.last) {                                                         \
    const args.starts::scalar_type start = args.starts.ReadFlat(args.last - number); \
    const args.starts::scalar_type zero = 0, room = (size) - (count);                \
    place += (MOD(index, count) + (int)clamp(start, zero, room)) * step;             \
    index = DIV(index, count);                                                       \
    step *= (size);                                                                  \
  }

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int element = tile * GROUP_SIZE + LANE;
  if (element < args.elements) {
    int index = element, place = 0, step = 1;
    AXIS(0, args.size0, args.count0)
    AXIS(1, args.size1, args.count1)
    AXIS(2, args.size2, args.count2)
    AXIS(3, args.size3, args.count3)
    AXIS(4, args.size4, args.count4)
    AXIS(5, args.size5, args.count5)
    AXIS(6, args.size6, args.count6)
    AXIS(7, args.size7, args.count7)
    args.dst.StoreFlat(args.src.ReadFlat(element), place);
  }
}
