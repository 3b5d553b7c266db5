// The factors of a product whose operands are plain tensors. Integers count from their zero points.

#if INTEGERS
#define INPUT(stored) ((stored) - args.input_zero_point)
#else
#define INPUT(stored) (stored)
#endif
#if NARROW_WEIGHTS
#define WEIGHT(stored) ((stored) - args.weights_zero_point)
#else
#define WEIGHT(stored) (stored)
#endif
#define SUMMED(slice) convert_##args.dst::type(slice)
