// Multiplies a unit of language/matrix_vector.cl with two instructions for each integer weight.
//
// A weight that is masked out of its word is already a float: a subnormal one, which NVIDIA
// multiplies at full speed. The inputs are scaled up to match, so they must be of moderate size.
// Signed weights are made unsigned first, and the inputs' sum takes that offset out again.

#define INPUT_EXPONENT 75
#define SMALLEST_EXPONENT 149
#define POWER_OF_TWO(exponent) as_float((127 + (exponent)) << 23)
#define OFFSET (SIGNED << (BITS - 1))
#define FIELD_MASK ((1u << BITS) - 1)
#define SIGN_BITS (0xffffffffu / FIELD_MASK * OFFSET)

#if PTX
// In C, the compiler would flip each weight's sign bit by itself, after masking it.
INLINE uint flip_signs(ARGS, uint word) {
  __asm__("xor.b32 %0, %0, %1;" : "+r"(word) : "n"(SIGN_BITS));
  return word;
}
// In assembly, no build option can flush the weight to zero.
INLINE float add_product(ARGS, float sum, const float weight, const float input) {
  __asm__("fma.rn.f32 %0, %1, %2, %0;" : "+f"(sum) : "f"(weight), "f"(input));
  return sum;
}
#else  // For the tests on a CPU.
INLINE uint flip_signs(ARGS, const uint word) { return word ^ SIGN_BITS; }
INLINE float add_product(ARGS, const float sum, const float weight, const float input) {
  return sum + weight * input;
}
#endif

// Scale each input for the place of its weight, and put their sum behind them.
INLINE void scale_for_subnormals(ARGS, float4* inputs) {
  float4 sum = (float4)(0.0f);
#pragma unroll
  for (int j = 0; j < UNIT_SLICES; ++j) {
    sum += inputs[j];
    const int4 place = ((int4)(0, 1, 2, 3) * BITS + FIRST_BIT(j)) & 15;
    inputs[j] *= as_float4((127 + INPUT_EXPONENT - place) << 23);
  }
  inputs[UNIT_SLICES].x = (sum.x + sum.y) + (sum.z + sum.w);
}

INLINE float multiply_subnormals(ARGS, const UNIT unit, const float zero_point,
                                 const float4* inputs) {
  float sums[2] = {0.0f, 0.0f};
#pragma unroll
  for (int i = 0; i < 4 * UNIT_SLICES; ++i) {
    const uint word = flip_signs(PASS_ARGS, UNIT_WORD(unit, i / 4));
    const uint field = word >> (BITS * i & 16) & FIELD_MASK << (BITS * i & 15);
    const float input = lane_float(inputs[i / 4], i % 4);
    sums[i % 2] = add_product(PASS_ARGS, sums[i % 2], as_float(field), input);
  }
  return (sums[0] + sums[1]) * POWER_OF_TWO(SMALLEST_EXPONENT - INPUT_EXPONENT) -
         (OFFSET + zero_point) * inputs[UNIT_SLICES].x;
}
