// Finds the matrix that takes a crop's pixels onto the box around a subset of the landmarks. The
// box is turned so that the line from the left landmark to the right one has the target angle in
// it. A work item computes one row of one matrix.

INLINE float2 landmark(ARGS, const int b, const int index) {
  return args.src.ReadRow(b * args.src.Width() + index, 0).xy;
}

// `turn` is the cosine and the sine of the angle.
INLINE float2 rotated(ARGS, const float2 point, const float2 turn) {
  return (float2)(point.x * turn.x - point.y * turn.y, point.x * turn.y + point.y * turn.x);
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int row = tile * GROUP_SIZE + LANE, b = row / 4, line = row % 4;
  if (row < args.dst.Rows()) {
    const float2 along = landmark(PASS_ARGS, b, args.right) - landmark(PASS_ARGS, b, args.left);
    const float angle = args.target_angle - atan2(along.y, along.x);
    const float2 turn = (float2)(cos(angle), sin(angle)), back = (float2)(turn.x, -turn.y);

    float2 low = (float2)(INFINITY), high = (float2)(-INFINITY);
    for (int s = 0; s < args.subset.Slices(); ++s) {
      const int4 indices = args.subset.ReadRow(0, s);
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) {
        const float2 point = landmark(PASS_ARGS, b, lane_int(indices, lane));
        const float2 turned = rotated(PASS_ARGS, point, turn);
        low = fmin(low, turned);
        high = fmax(high, turned);
      }
    }

    const float2 crop = (float2)(args.crop_width, args.crop_height);
    const float2 pixel = (float2)(args.scale_x, args.scale_y) * (high - low) / crop;
    const float2 across = rotated(PASS_ARGS, (float2)(pixel.x, 0.0f), back);
    const float2 down = rotated(PASS_ARGS, (float2)(0.0f, pixel.y), back);
    const float2 corner = rotated(PASS_ARGS, 0.5f * (low + high - pixel * crop), back);
    const float4 value = line == 0   ? (float4)(across.x, down.x, 0.0f, corner.x)
                         : line == 1 ? (float4)(across.y, down.y, 0.0f, corner.y)
                                     : (float4)(0.0f, 0.0f, line == 2, line == 3);
    args.dst.WriteRow(value, row, 0);
  }
}
