// Applies a matrix to the x and y of each landmark, and keeps its z. A work item computes one.

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int row = tile * GROUP_SIZE + LANE;
  if (row < args.dst.Rows()) {
    const int b = DIV(row, args.dst.Width());
    const float4 to_x = args.matrix.ReadRow(4 * b, 0), to_y = args.matrix.ReadRow(4 * b + 1, 0);
    const float4 landmark = args.src.ReadRow(row, 0), flat = (float4)(landmark.xy, 0.0f, 1.0f);
    args.dst.WriteRow((float4)(dot(to_x, flat), dot(to_y, flat), landmark.zw), row, 0);
  }
}
