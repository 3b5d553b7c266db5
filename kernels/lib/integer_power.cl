// Integer powers by repeated squaring, for fused code.

// The result wraps on overflow. A negative exponent gives zero, unless the base is 1 or -1.
INLINE int4 power_int4(ARGS, const int4 base, const int4 exponent) {
  uint4 result = (uint4)(1), square = as_uint4(base);
  for (int bit = 0; bit < 31; ++bit, square *= square)
    result = select(result, result * square, ((exponent >> bit) & 1) != 0);
  return select(as_int4(result), (int4)(0), (exponent < 0) & (base != 1) & (base != -1));
}
