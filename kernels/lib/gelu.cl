// x times the normal distribution's integral up to x, in a third of the instructions of erfc.
//
// The tail beyond t is exp(-t * t / 2) times a polynomial in 1 / (1 + 0.3 t). The polynomial is a
// minimax fit over 0 <= t <= 14.5, with a relative error of 2e-7. The tail is zero from there on.
#ifndef GELU
# define GELU  // The space keeps a chain from undefining the guard between its bodies.
INLINE float4 gelu(const float4 x) {
  const float4 u = normal_reciprocal(1.0f + 0.3f * fabs(x));
  float4 sum = 3.54273274e-02f * u - 1.56173091e-01f;
  sum = sum * u + 2.04581505e-01f;
  sum = sum * u - 5.20563390e-02f;
  sum = sum * u + 1.27703370e-01f;
  sum = sum * u + 1.00172494e-01f;
  sum = sum * u + 1.20712680e-01f;
  sum = sum * u + 1.19631972e-01f;
  const float4 tail = sum * u * normal_exp2(-0.5f * M_LOG2E_F * x * x);
  return x * select(tail, 1.0f - tail, x > 0.0f);
}
#endif
