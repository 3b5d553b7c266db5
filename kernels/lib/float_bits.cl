// Conversions to and from bfloat16 and float64, which are held as raw bits. They use only integer
// arithmetic, so they need no double support and never flush subnormals. Ties round to even.

// The space in "# define" keeps a persistent kernel from undefining the guard between stages.
#ifndef FLOAT_BITS
# define FLOAT_BITS

INLINE float4 bfloat16_to_float(const int4 bits) { return as_float4(as_uint4(bits) << 16u); }

INLINE int4 float_to_bfloat16(const float4 value) {
  const uint4 bits = as_uint4(value);
  const uint4 rounded = (bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u;
  const uint4 quiet_nan = ((bits >> 16u) & 0x8000u) | 0x7fc0u;
  return as_int4(select(rounded, quiet_nan, (bits & 0x7fffffffu) > 0x7f800000u));
}

#if !defined(__EMBEDDED_PROFILE__) || defined(cles_khr_int64)
# define FLOAT64_SIGN 0x8000000000000000UL
# define FLOAT64_INFINITY 0x7ff0000000000000UL
# define FLOAT64_UNIT 0x0010000000000000UL  // The significand's implied bit.

// Return value / 2^count, rounded, for a count from 1 to 63.
INLINE ulong shift_and_round(const ulong value, const int count) {
  const ulong kept = value >> count, dropped = value << (64 - count);
  return kept + (dropped > FLOAT64_SIGN || (dropped == FLOAT64_SIGN && (kept & 1)));
}

INLINE ulong float64_significand(const ulong bits) {
  return (bits & (FLOAT64_UNIT - 1)) | FLOAT64_UNIT;
}

INLINE int float64_exponent(const ulong bits) { return (int)((bits >> 52) & 0x7ff) - 1023; }

INLINE uint narrow_float64(const ulong bits) {
  const uint sign = (uint)(bits >> 32) & 0x80000000u;
  const int exponent = float64_exponent(bits);
  if ((bits & ~FLOAT64_SIGN) > FLOAT64_INFINITY) return sign | 0x7fc00000u;
  if (exponent > 127) return sign | 0x7f800000u;
  if (exponent < -150) return sign;
  // The implied bit, and any carry from the rounding, overflow into the exponent field.
  const int normal = exponent < -126 ? -126 : exponent;
  const uint significand = (uint)shift_and_round(float64_significand(bits), 29 + normal - exponent);
  return sign | (((uint)(normal + 126) << 23) + significand);
}

// Return the bits of magnitude * 2^exponent, which must be zero or a normal float64.
INLINE ulong compose_float64(const ulong magnitude, const int exponent) {
  if (magnitude == 0) return 0;
  const int top = 63 - (int)clz(magnitude);
  const ulong significand =
      top > 52 ? shift_and_round(magnitude, top - 52) : magnitude << (52 - top);
  return ((ulong)(top + exponent + 1022) << 52) + significand;
}

INLINE ulong widen_float(const uint bits) {
  const ulong sign = (ulong)(bits & 0x80000000u) << 32, fraction = bits & 0x7fffffu;
  const int field = (int)((bits >> 23) & 0xffu);
  if (field == 0xff) return sign | FLOAT64_INFINITY | (fraction << 29);
  return sign |
         compose_float64(field ? fraction | 0x800000u : fraction, field ? field - 150 : -149);
}

// Truncate to an integer, saturating to [-below, above]. NaN gives zero.
INLINE ulong truncate_float64(const ulong bits, const ulong below, const ulong above) {
  const int exponent = float64_exponent(bits);
  if (exponent < 0 || (bits & ~FLOAT64_SIGN) > FLOAT64_INFINITY) return 0;
  const ulong whole = exponent > 63 ? ~0UL : (float64_significand(bits) << 11) >> (63 - exponent);
  return (bits & FLOAT64_SIGN) ? 0 - min(whole, below) : min(whole, above);
}

INLINE float4 float64_to_float(const ulong4 v) {
  return as_float4(
      (uint4)(narrow_float64(v.x), narrow_float64(v.y), narrow_float64(v.z), narrow_float64(v.w)));
}

INLINE ulong4 float_to_float64(const float4 value) {
  const uint4 v = as_uint4(value);
  return (ulong4)(widen_float(v.x), widen_float(v.y), widen_float(v.z), widen_float(v.w));
}

INLINE ulong4 float64_to_integer(const ulong4 v, const ulong below, const ulong above) {
  return (ulong4)(truncate_float64(v.x, below, above), truncate_float64(v.y, below, above),
                  truncate_float64(v.z, below, above), truncate_float64(v.w, below, above));
}

INLINE ulong4 magnitude_to_float64(const ulong4 v) {
  return (ulong4)(compose_float64(v.x, 0), compose_float64(v.y, 0), compose_float64(v.z, 0),
                  compose_float64(v.w, 0));
}

INLINE ulong4 long_to_float64(const long4 v) {
  const ulong4 bits = as_ulong4(v);
  return (bits & FLOAT64_SIGN) | magnitude_to_float64(select(bits, (ulong4)(0) - bits, v < 0L));
}
#endif

#endif
