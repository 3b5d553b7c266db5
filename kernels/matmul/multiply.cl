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
