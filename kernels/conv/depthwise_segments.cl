// Depthwise convolution with a depth multiplier of one, for a CPU.
//
// A work group is one item, which takes a segment of a line, COLUMNS neighbouring pixels at a time.
// It walks along their channels, SLICES slices to a vector. So it reads memory in order, and its
// branches at the image's edge go the same way at each step. SLICES divides the tensor's slices.
// COLUMNS is 1 under horizontal dilation. The weights are [vector][tap]. INTEGERS are padded with
// their zero point, and the bias subtracts what that adds to a sum.

#define SPAN ((COLUMNS - 1) * STRIDE_X + KERNEL_WIDTH)
#if SLICES == 4
#define VECTOR args.dst::scalar_type##16
#define JOIN(slice) (VECTOR)(slice(0), slice(1), slice(2), slice(3))
#define SPLIT(v) {v.s0123, v.s4567, v.s89ab, v.scdef}
#elif SLICES == 2
#define VECTOR args.dst::scalar_type##8
#define JOIN(slice) (VECTOR)(slice(0), slice(1))
#define SPLIT(v) {v.lo, v.hi}
#else
#define VECTOR args.dst::type
#define JOIN(slice) slice(0)
#define SPLIT(v) {v}
#endif
#if INTEGERS
#define PADDING args.input_zero_point
#else
#define PADDING 0
#endif
#define INPUT_SLICE(j) args.src.ReadRowAfter(row, s, j)
#define BIAS_SLICE(j) args.bias.Read(s + j)

// If all windows lie `within` the image, no pixel needs a test.
INLINE void add_windows(ARGS, const int left, const int top, const int s, const int b,
                        const bool within, VECTOR* sums) {
  const __global VECTOR* weights =
      (const __global VECTOR*)args.weights.GetPtr() + DIV(s, SLICES) * KERNEL_HEIGHT * KERNEL_WIDTH;
#if KERNEL_HEIGHT > 3  // Unrolling a large filter costs build time, and gains nothing.
#pragma unroll 1
#else
#pragma unroll
#endif
  for (int ky = 0; ky < KERNEL_HEIGHT; ++ky, weights += KERNEL_WIDTH) {
    const int y = top + ky * args.dilation_y;
    const int width = INSIDE(y, args.src.Height()) ? args.src.Width() : 0;
#pragma unroll
    for (int i = 0; i < SPAN; ++i) {
      const int x = left + i * args.dilation_x;
      const int row = (b * args.src.Height() + y) * args.src.Width() + x;
      VECTOR input = (VECTOR)(PADDING);
      if (within || INSIDE(x, width)) input = JOIN(INPUT_SLICE);
#pragma unroll
      for (int column = 0; column < COLUMNS; ++column) {
        const int kx = i - column * STRIDE_X;
        if (INSIDE(kx, KERNEL_WIDTH)) sums[column] += input * weights[kx];
      }
    }
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int line = DIV(tile, args.segments), b = DIV(line, args.dst.Height());
  const int top = MOD(line, args.dst.Height()) * args.stride_y - args.pad_y;
  const int bottom = top + (KERNEL_HEIGHT - 1) * args.dilation_y;
  const int first_x = MOD(tile, args.segments) * args.segment_width;
  const int end_x = min(first_x + args.segment_width, args.dst.Width());
  for (int x = first_x; x < end_x; x += COLUMNS) {
    const int left = x * STRIDE_X - args.pad_x, right = left + (SPAN - 1) * args.dilation_x;
    const bool within =
        top >= 0 && bottom < args.src.Height() && left >= 0 && right < args.src.Width();
    for (int s = 0; s < args.dst.Slices(); s += SLICES) {
      VECTOR sums[COLUMNS];
#pragma unroll
      for (int i = 0; i < COLUMNS; ++i) sums[i] = JOIN(BIAS_SLICE);
      if (within) add_windows(PASS_ARGS, left, top, s, b, true, sums);
      else add_windows(PASS_ARGS, left, top, s, b, false, sums);
#pragma unroll
      for (int i = 0; i < COLUMNS; ++i) {
        if (x + i >= end_x) break;
        const int row = line * args.dst.Width() + x + i;
        args.dst::type results[SLICES] = SPLIT(sums[i]);
#pragma unroll
        for (int j = 0; j < SLICES; ++j) {
          args.dst.Link(results[j], row, s + j);
          args.dst.StoreRowAfter(results[j], row, s, j);
        }
      }
    }
  }
}
