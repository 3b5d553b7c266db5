// Weight decoder for int4. A byte holds two weights, the first in its low half.

#define NIBBLES(bits) (as_int8((uint8)(bits) << (uint8)(28, 24, 20, 16, 12, 8, 4, 0)) >> 28)
#define NIBBLES_4(index) NIBBLES((uint)STORED(ushort, index)).lo
#define NIBBLES_8(index) NIBBLES(STORED(uint, index))
#define NIBBLES_16(index) (int16)(NIBBLES(STORED(uint2, index).x), NIBBLES(STORED(uint2, index).y))
#define DECODE(n, index) NIBBLES_##n(index)
