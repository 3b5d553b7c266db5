// Quantized arithmetic, rounded exactly as in LiteRT's reference kernels. A scale factor is
// multiplier * 2^shift, where the multiplier has 31 fractional bits.

// The space in "# define" keeps a persistent kernel from undefining the guard between stages.
#ifndef FIXED_POINT
# define FIXED_POINT

// Return a * b / 2^31, with ties rounded up. a and b must not both be INT_MIN.
INLINE int4 high_multiply(const int4 a, const int4 b) {
  const uint4 low = as_uint4(a) * as_uint4(b);
  return as_int4((as_uint4(mul_hi(a, b)) << 1u) + (((low >> 30u) + 1u) >> 1u));
}

// Return x / 2^count for a count from 0 to 31, with ties rounded away from zero.
INLINE int4 rounding_shift(const int4 x, const int4 count) {
  const int4 mask = as_int4(((uint4)(1u) << as_uint4(count)) - 1u);
  return (x >> count) - ((x & mask) > (mask >> 1) - (x >> 31));
}

// Return x * 2^count, saturated, for a count from 0 to 31.
INLINE int4 saturating_shift(const int4 x, const int4 count) {
  const int4 shifted = as_int4(as_uint4(x) << as_uint4(count));
  return select((x >> 31) ^ (int4)(INT_MAX), shifted, (shifted >> count) == x);
}

// Return x * multiplier * 2^shift, for shift <= 0.
INLINE int4 scale_down(const int4 x, const int4 multiplier, const int4 shift) {
  return rounding_shift(high_multiply(x, multiplier), -shift);
}

INLINE int4 rescale(const int4 x, const int4 multiplier, const int4 shift) {
  return scale_down(saturating_shift(x, max(shift, (int4)(0))), multiplier, min(shift, (int4)(0)));
}

// Return x / count, with ties rounded away from zero.
INLINE int4 rounding_divide(const int4 x, const int4 count) {
  const int4 magnitude = as_int4((abs(x) + (as_uint4(count) >> 1u)) / as_uint4(count));
  return select(magnitude, -magnitude, x < 0);
}

// Return 1 / (1 + x) for x in [0, 1), by three Newton steps with two integer bits.
INLINE int4 one_over_one_plus(const int4 x) {
  const int4 half_divisor = (x >> 1) + (1 << 30);
  int4 guess = 1515870810 + high_multiply(half_divisor, (int4)(-1010580540));  // 48/17 - 32/17 d
  for (int step = 0; step < 3; ++step) {
    const int4 error = (1 << 29) - high_multiply(half_divisor, guess);
    guess += saturating_shift(high_multiply(guess, error), (int4)(2));
  }
  return saturating_shift(guess, (int4)(1));
}

// Return exponential / sum with `bits` fractional bits. The sum has 12 integer bits.
INLINE int4 softmax_share(const int4 exponential, const int4 sum, const int4 bits) {
  const int4 headroom = clz(sum), count = 43 - headroom - bits;
  const int4 fraction = as_int4(as_uint4(sum) << as_uint4(headroom)) & INT_MAX;
  const int4 share = high_multiply(one_over_one_plus(fraction), exponential);
  return rounding_shift(share, min(count, (int4)(31))) & (count <= 31);
}

// Return the index of the sum, normalized to [1, 2), in the int16 softmax's table of reciprocals.
INLINE int4 softmax16_position(const int4 sum) {
  const uint4 scaled = (as_uint4(sum) << as_uint4(clz(sum) - 1)) + (1u << 13);
  return min(as_int4(scaled >> 14u) - (1 << 16), (int4)(65535));
}

INLINE int4 softmax16_share(const int4 exponential, const int4 reciprocal, const int4 sum) {
  return min(rounding_shift(exponential * reciprocal, 31 - clz(sum)), (int4)(32767));
}

// Return a * b in a form that the compiler cannot contract with a following addition.
INLINE float4 rounded_product(const float4 a, const float4 b) { return fma(a, b, (float4)(0.0f)); }

// Return round(x / scale) for a scale near 1, as if the division were correctly rounded, which
// OpenCL does not promise. The quotient reaches the midpoint above the estimate if the exact
// remainder is within half an ulp of reaching it.
INLINE int4 round_quotient(const float4 x, const float4 scale, const float4 inverse) {
  const float4 size = select(fmin(fabs(x), 131072.0f * scale), (float4)(0.0f), isnan(x));
  const float4 below = floor(size * inverse), midpoint = below + 0.5f;
  const float4 half_ulp = 0.5f * (midpoint - as_float4(as_int4(midpoint) - 1));
  const int4 steps = convert_int4(below) - (fma(-midpoint, scale, size) >= -half_ulp * scale);
  return select(steps, -steps, x < 0.0f);
}

#if !defined(__EMBEDDED_PROFILE__) || defined(cles_khr_int64)
// Rescale a sum of 16-bit activations. The multiplier is rounded to 15 bits, and ties round up.
INLINE int4 rescale_wide(const long4 x, const int4 multiplier, const int4 shift) {
  const long4 factor = convert_long4(min(((multiplier >> 15) + 1) >> 1, (int4)(0x7fff)));
  const long4 product = clamp(x, (long4)(-(1L << 47)), (long4)(1L << 47)) * factor;
  return convert_int4_sat(((product >> convert_long4(max(14 - shift, (int4)(0)))) + 1L) >> 1L);
}

// Return round(x * significand / 2^exponent), as if the product were computed in double. The
// significand has 63 bits.
INLINE int4 rescale_as_double(const long4 x, const long4 significand, const int4 exponent) {
  const ulong4 size = abs(x), headroom = clz(size | 1UL);
  const ulong4 product = mul_hi(size << headroom, as_ulong4(significand));
  const ulong4 rounded = product + (((product >> 62UL) + 1UL) << 8UL);  // Half of the 53rd bit.
  const long4 count = as_long4(headroom) + convert_long4(exponent) - 65L;
  const ulong4 halves = rounded >> as_ulong4(clamp(count, (long4)(0L), (long4)(63L)));
  const ulong4 steps = ((halves + 1UL) >> 1UL) & as_ulong4((count < 64L) & (x != 0L));
  const int4 magnitude = convert_int4_sat(steps);
  return select(magnitude, -magnitude, convert_int4(x < 0L));
}
#endif

#endif
