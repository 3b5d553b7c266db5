// Reads one token's query, key or value for one head, from the layer that projects it. On the way
// it may be divided by its root mean square and multiplied by a gain, be rotated by its position,
// and be scaled. Each use of this file replaces `ROLE` by a name of its own.

INLINE float4 read_ROLE_slice(ARGS, const int index) {
  return args.ROLE.ReadRow(DIV(index, args.ROLE.Slices()), MOD(index, args.ROLE.Slices()));
}

INLINE float4 gained_ROLE_slice(ARGS, const int first, const int s) {
#if ROLE_has_gain
  return read_ROLE_slice(PASS_ARGS, first + s) * args.ROLE_gain.Read(s);
#else
  return read_ROLE_slice(PASS_ARGS, first + s);
#endif
}

INLINE float4 read_ROLE(ARGS, const int head, const int token, const int s) {
  const int first = args.ROLE_offset + head * args.ROLE_head_step + token * args.ROLE_token_step;
  float4 slice = gained_ROLE_slice(PASS_ARGS, first, s);
#if ROLE_rotates
  // Channel i of the first half and channel i of the second are the two coordinates of a point.
  const bool is_first = s < HEAD_SLICES / 2;
  const float4 other = gained_ROLE_slice(PASS_ARGS, first, MOD(s + HEAD_SLICES / 2, HEAD_SLICES));
  const int angle = MOD(s, args.ROLE_cosines.Slices());
  slice = slice * args.ROLE_cosines.ReadRow(token, angle) +
          (is_first ? -other : other) * args.ROLE_sines.ReadRow(token, angle);
#endif
#if ROLE_has_norm
  float4 squares = (float4)(0.0f);
#pragma unroll 8
  for (int i = 0; i < HEAD_SLICES; ++i) {
    const float4 x = read_ROLE_slice(PASS_ARGS, first + i);
    squares += x * x;
  }
  slice *= rsqrt(dot(squares, (float4)(0.25f / HEAD_SLICES)) + args.ROLE_epsilon);
#endif
  return slice * args.ROLE_scale;
}
