// Macros that subtract the zero points from integer operands that are read from plain tensors.

#if INTEGERS
#define INPUT(stored) ((stored) - args.input_zero_point)
#else
#define INPUT(stored) (stored)
#endif
#if INTEGER_WEIGHTS
#define WEIGHT(stored) ((stored) - args.weights_zero_point)
#else
#define WEIGHT(stored) (stored)
#endif
#define SUMMED(slice) convert_##args.dst::type(slice)
