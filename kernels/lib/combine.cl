// The binary operations of reductions, on the type VECTOR. With INTEGERS, that is dst's type, whose
// maximum is HIGHEST and whose arithmetic wraps. A NARROW type has fewer bits than the int in which
// it is computed.

#define SUM 0
#define PRODUCT 1
#define MAXIMUM 2
#define MINIMUM 3
#define LATEST 4

#if INTEGERS
#define VECTOR args.dst::type
#define LOWEST (SIGNED ? -HIGHEST - 1 : 0)
// Signed overflow is undefined, so the arithmetic is unsigned.
#define AS_UNSIGNED(T, a, sign, b) as_##T(as_u##T(a) sign as_u##T(b))
#define IN_TYPE(T, a, sign, b) AS_UNSIGNED(T, a, sign, b)
#if NARROW
#define WRAPPED(a, sign, b) \
  (((IN_TYPE(VECTOR, a, sign, b) - LOWEST) & (HIGHEST - LOWEST)) + LOWEST)
#else
#define WRAPPED(a, sign, b) IN_TYPE(VECTOR, a, sign, b)
#endif
#define NEUTRAL(kind) \
  ((kind) == SUM ? 0 : (kind) == PRODUCT ? 1 : (kind) == MAXIMUM ? LOWEST : HIGHEST)
#define COMBINE(kind, a, b) \
  ((kind) == SUM ? WRAPPED(a, +, b) : (kind) == PRODUCT ? WRAPPED(a, *, b) \
   : (kind) == MAXIMUM ? max(a, b) : min(a, b))
#else
#define VECTOR float4
#define NEUTRAL(kind) \
  ((kind) == SUM ? 0.0f : (kind) == PRODUCT ? 1.0f : (kind) == MAXIMUM ? -INFINITY : INFINITY)
#define COMBINE(kind, a, b) \
  ((kind) == SUM ? (a) + (b) : (kind) == PRODUCT ? (a) * (b) \
   : (kind) == MAXIMUM ? fmax(a, b) : fmin(a, b))
#endif
