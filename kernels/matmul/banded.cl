// Schedule for a CPU. A block of ROWS rows by one column of sixteen channels is summed in vector
// registers. A work group is one item, which takes some columns of a band of rows. The band stays
// in the cache while the columns pass, and a column's weights while the band's blocks do.
// Packed weights: [column][input channel] vectors of 16.
//
// On AMD's processors PoCL 3 calls even `min` as a function, so the loops use no built-in ones.

#define LESSER(a, b) ((a) < (b) ? (a) : (b))

#if WINDOW
// Read a slice of a pixel. With FEW_CHANNELS, the lanes beyond that many are not multiplied.
INLINE args.src::type read_pixel(ARGS, const int row, const int first_slice, const int s) {
#if FEW_CHANNELS
  const int at = row * FEW_CHANNELS;
  return (args.src::type)(args.src.ReadFlat(at), args.src.ReadFlat(at + (FEW_CHANNELS > 1)),
                          args.src.ReadFlat(at + FEW_CHANNELS - 1), 0);
#else
  return args.src.ReadRowAfter(row, first_slice, s);
#endif
}

// If all windows lie `within` the image, no tap needs a test.
INLINE void add_taps(ARGS, const int4* windows, const int column, const bool within,
                     SIXTEEN* sums) {
  const int first_slice = GROUP_OF(4 * column) * TAP_SLICES;
  int corners[ROWS], k = 0;
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const int line = windows[r].z * args.src.Height() + windows[r].y;
    corners[r] = line * args.src.Width() + windows[r].x;
  }
  for (int ky = 0; ky < args.kernel_height; ++ky) {
    for (int kx = 0; kx < args.kernel_width; ++kx) {
      const int offset = ky * args.dilation_y * args.src.Width() + kx * args.dilation_x;
      bool inside[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) inside[r] = within || tap_at(PASS_ARGS, windows[r], kx, ky).z;
      for (int s = 0; s < (FEW_CHANNELS ? 1 : TAP_SLICES); ++s, ++k) {
        SIXTEEN weights[4];
        read_weight_panel(PASS_ARGS, column * args.depth + k, 0, k, 4 * column, weights);
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
          args.src::type input = (args.src::type)(PADDING);
          if (inside[r]) input = read_pixel(PASS_ARGS, corners[r] + offset, first_slice, s);
          MULTIPLY_CHANNELS(sums[r], input, weights, FEW_CHANNELS ? FEW_CHANNELS : 4);
        }
      }
    }
  }
}

INLINE void add_products(ARGS, const int* rows, const int column, SIXTEEN* sums) {
  int4 windows[ROWS];
  bool within = true;
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    windows[r] = window_at(PASS_ARGS, rows[r]);
    within &= tap_at(PASS_ARGS, windows[r], 0, 0).z &
              tap_at(PASS_ARGS, windows[r], args.kernel_width - 1, args.kernel_height - 1).z;
  }
  if (within) add_taps(PASS_ARGS, windows, column, true, sums);
  else add_taps(PASS_ARGS, windows, column, false, sums);
}
#else
INLINE void add_products(ARGS, const int* rows, const int column, SIXTEEN* sums) {
  const int first_slice = GROUP_OF(4 * column) * TAP_SLICES;
  for (int k = 0; k < args.depth; ++k) {
    SIXTEEN weights[4];
    read_weight_panel(PASS_ARGS, column * args.depth + k, 0, k, 4 * column, weights);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const args.src::type input = args.src.ReadRowAfter(rows[r], first_slice, k);
      MULTIPLY_SLICE(sums[r], input, weights);
    }
  }
}
#endif

INLINE void compute_block(ARGS, const int first_row, const int column) {
  const int s = 4 * column;
  const SIXTEEN bias = (SIXTEEN)(read_bias(PASS_ARGS, s), read_bias(PASS_ARGS, s + 1),
                                 read_bias(PASS_ARGS, s + 2), read_bias(PASS_ARGS, s + 3));
  int rows[ROWS];
  SIXTEEN sums[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    rows[r] = LESSER(first_row + r, args.dst.Rows() - 1);
    sums[r] = bias;
  }
  add_products(PASS_ARGS, rows, column, sums);
  const int first_slice = DST_SLICE(s);
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (first_row + r >= args.dst.Rows()) break;
    args.dst::type results[4] = {sums[r].s0123, sums[r].s4567, sums[r].s89ab, sums[r].scdef};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i > 0 && DST_SLICE(s + i) >= args.dst.Slices()) break;
      args.dst.Link(results[i], first_row + r, first_slice + i);
      args.dst.StoreRowAfter(results[i], first_row + r, first_slice, i);
    }
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int first_row = DIV(tile, args.parts) * args.band_rows;
  const int first_column = MOD(tile, args.parts) * args.part_columns;
  const int end_row = LESSER(first_row + args.band_rows, args.dst.Rows());
  const int end_column = LESSER(first_column + args.part_columns, args.columns);
  for (int column = first_column; column < end_column; ++column)
    for (int row = first_row; row < end_row; row += ROWS) compute_block(PASS_ARGS, row, column);
}
