// Weight decoder for float16.

#define HALVES_4(index) load4_half((const __global half*)args.weights.GetPtr(), index)
#define HALVES_8(index) (float8)(HALVES_4(2 * (index)), HALVES_4(2 * (index) + 1))
#define HALVES_16(index) (float16)(HALVES_8(2 * (index)), HALVES_8(2 * (index) + 1))
#define DECODE(n, index) HALVES_##n(index)
