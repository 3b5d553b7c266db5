// Weight decoder for float32.

#define DECODE(n, index) STORED(float##n, index)
