// Looks up rows of a matrix that matmul/decode_rows.cl reads. An index out of range gives zeros.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int item = tile * GROUP_SIZE + LANE;
  const int row = DIV(item, ROW_SLICES), s = MOD(item, ROW_SLICES);
  if (row < args.dst.Rows()) {
    const int index = args.indices.ReadFlat(row);
    float4 value = (float4)(0.0f);
    if (INSIDE(index, args.entries)) value = read_row_slice(PASS_ARGS, index, s);
    args.dst.WriteRow(value, row, s);
  }
}
