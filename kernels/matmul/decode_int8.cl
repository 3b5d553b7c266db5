// Weight decoder for int8.

#define DECODE(n, index) convert_int##n(STORED(char##n, index))
