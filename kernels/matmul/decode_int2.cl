// Weight decoder for int2. A byte holds four weights, the first in its lowest bits.

#define CRUMBS(bits) (as_int8((uint8)(bits) << (uint8)(30, 28, 26, 24, 22, 20, 18, 16)) >> 30)
#define CRUMBS_4(index) CRUMBS((uint)STORED(uchar, index)).lo
#define CRUMBS_8(index) CRUMBS((uint)STORED(ushort, index))
#define CRUMBS_16(index) (int16)(CRUMBS(STORED(uint, index)), CRUMBS(STORED(uint, index) >> 16))
#define DECODE(n, index) CRUMBS_##n(index)
