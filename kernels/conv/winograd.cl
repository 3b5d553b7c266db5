// The input and output transforms of Winograd's F(2 x 2, 3 x 3), which computes a block of 2 x 2
// pixels with 16 products instead of 36. Between the transforms, each of the 16 is a group of
// channels in a pointwise convolution. A work item transforms one slice of one block.
// The tensors between the transforms are divided by HEADROOM, a power of two.

#include "matmul/epilogue.cl"

#if INTO_BLOCKS
INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.src.Slices()), s = MOD(item, args.src.Slices());
  const int line = DIV(row, args.dst.Width()), b = DIV(line, args.dst.Height());
  if (row < args.dst.Rows()) {
    const int left = 2 * MOD(row, args.dst.Width()) - args.pad_x;
    const int top = 2 * MOD(line, args.dst.Height()) - args.pad_y;
    float4 d[16], mixed[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int x = left + i % 4, y = top + i / 4;
      const bool inside = INSIDE(x, args.src.Width()) & INSIDE(y, args.src.Height());
      const float4 value = args.src.Read(inside ? x : 0, inside ? y : 0, s, b);
      d[i] = inside ? value * (1.0f / HEADROOM) : (float4)(0.0f);
    }
#define SPREAD(from, to, first, step)                                   \
  to[first] = from[first] - from[first + 2 * step];                     \
  to[first + step] = from[first + step] + from[first + 2 * step];       \
  to[first + 2 * step] = from[first + 2 * step] - from[first + step];   \
  to[first + 3 * step] = from[first + step] - from[first + 3 * step];
#pragma unroll
    for (int i = 0; i < 4; ++i) { SPREAD(d, mixed, i, 4) }
#pragma unroll
    for (int i = 0; i < 4; ++i) { SPREAD(mixed, d, 4 * i, 1) }
    WRITE_RESULTS(16, d[i], row, i * args.src.Slices() + s);
  }
}
#else
INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
  const int line = DIV(row, args.src.Width()), b = DIV(line, args.src.Height());
  if (row < args.src.Rows()) {
    float4 m[16], mixed[8], y[4];
#pragma unroll
    for (int i = 0; i < 16; ++i) m[i] = args.src.ReadRow(row, i * args.dst.Slices() + s);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      mixed[i] = m[i] + m[4 + i] + m[8 + i];
      mixed[4 + i] = m[4 + i] - m[8 + i] - m[12 + i];
    }
    const float4 bias = args.bias.Read(s);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      y[2 * i] = (mixed[4 * i] + mixed[4 * i + 1] + mixed[4 * i + 2]) * HEADROOM + bias;
      y[2 * i + 1] = (mixed[4 * i + 1] - mixed[4 * i + 2] - mixed[4 * i + 3]) * HEADROOM + bias;
    }
    const int left = 2 * MOD(row, args.src.Width()), top = 2 * MOD(line, args.src.Height());
    const int first_row = (b * args.dst.Height() + top) * args.dst.Width() + left;
    const int columns = args.dst.Width() - left, lines = args.dst.Height() - top;
    WRITE_RESULTS(4, y[i],
                  i % 2 < columns && i / 2 < lines ? first_row + i / 2 * args.dst.Width() + i % 2
                                                   : INT_MAX,
                  s);
  }
}
#endif
