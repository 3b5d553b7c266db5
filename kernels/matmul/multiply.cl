// The tile multiply without a matrix unit: one slice of a row times a block of weights, in which
// weights[i] belongs to input channel i of the slice. The sum may be a vector of any width.

#define SIXTEEN args.dst::scalar_type##16

// Leave out the input channels from `count` on, whose weights may be infinite.
#define MULTIPLY_CHANNELS(sum, input, weights, count)  \
  do {                                                 \
    if ((count) > 0) sum += (input).x * weights[0];    \
    if ((count) > 1) sum += (input).y * weights[1];    \
    if ((count) > 2) sum += (input).z * weights[2];    \
    if ((count) > 3) sum += (input).w * weights[3];    \
  } while (0)
#define MULTIPLY_SLICE(sum, input, weights) MULTIPLY_CHANNELS(sum, input, weights, 4)

// For schedules that may also multiply in half, or bytes. A factor is four weights, or a slice of
// the input, as they are multiplied. With HALF_SUMS, products go to the run instead of `sums`.
#if HALF_SUMS
#define FACTOR uint2
#define INPUT_FACTOR uint2
#define AS_FACTOR(slice) slice
#define ADD_PRODUCT(sums, i, input, weights) \
  run[i] = multiply_halves(PASS_ARGS, run[i], input, weights, 4)
#elif BYTE_PRODUCTS
#define FACTOR uint
#define INPUT_FACTOR uint
#define AS_FACTOR(slice) as_uint(convert_char4(slice))
#define ADD_PRODUCT(sums, i, input, weights) \
  sums[i] = multiply_bytes(PASS_ARGS, sums[i], input, weights)
#else
#define FACTOR args.dst::type
#define INPUT_FACTOR INPUT_SLICE
#define AS_FACTOR(slice) slice
#define ADD_PRODUCT(sums, i, input, weights) MULTIPLY_SLICE(sums[i], input, weights)
#endif
