// Weight decoder for matrices as a file stores them, with a row of DEPTH weights for each output
// channel. They are floats, halves, or integers of 8, 4 or 2 BITS with the first in the lowest
// bits. If they are SCALED, each row has ROW_BLOCK_COUNT scales, and perhaps as many ZERO_POINTS.
// ROWS_OF(m), SCALES_OF(m) and ZERO_POINTS_OF(m) point to the arrays of matrix number m.

#define ROW_SLICES (DEPTH / 4)
#define BLOCK_INDEX(row, s) ((row) * ROW_BLOCK_COUNT + DIV(s, ROW_SLICES / ROW_BLOCK_COUNT))

// Return the two halves in a word.
INLINE float2 decode_halves(ARGS, const uint word) {
#if PTX
  return unpack_half2(word);
#else
  return vload_half2(0, (const half*)&word);
#endif
}

// Return the four integers from bit `first` of a word. A conversion instruction would be too slow
// for the memory's speed. So each is masked into the mantissa of a float whose unit lies at the
// integer's lowest bit, and that float is subtracted again.
INLINE float4 decode_integers(ARGS, const uint word, const uint first) {
  const uint4 place = (uint4)(0, 1, 2, 3) * (uint)BITS + first, low = place & 15;
  const uint4 zero = ((uint4)(150) - low) << 23 | (uint4)(SIGNED << (BITS - 1) % 8) << low;
  const uint4 field = (uint4)(word) >> (place & 16) & (uint4)((1 << BITS % 16) - 1) << low;
  return as_float4(field ^ zero) - as_float4(zero);
}

// A scale is read as its bits, so that nothing waits for the read until the scale is used.
#if HALF_SCALES
#define SCALE_BITS(m) ((const __global ushort*)SCALES_OF(m))
#define DECODE_SCALE(bits) decode_halves(PASS_ARGS, bits).x
#else
#define SCALE_BITS(m) ((const __global uint*)SCALES_OF(m))
#define DECODE_SCALE(bits) as_float(bits)
#endif

// Return slice s of a row of the first matrix, as real numbers.
INLINE float4 read_row_slice(ARGS, const int row, const int s) {
  const int index = row * ROW_SLICES + s;
#if FLOAT_ROWS
  float4 weights = ((const __global float4*)ROWS_OF(0))[index];
#elif HALF_ROWS
  float4 weights = load4_half(ROWS_OF(0), index);
#else
  const uint word = BITS == 8   ? ((const __global uint*)ROWS_OF(0))[index]
                    : BITS == 4 ? ((const __global ushort*)ROWS_OF(0))[index]
                                : ROWS_OF(0)[index];
  float4 weights = decode_integers(PASS_ARGS, word, 0);
#endif
#if ZERO_POINTS
  weights -= ZERO_POINTS_OF(0)[BLOCK_INDEX(row, s)];
#endif
#if SCALED
  weights *= DECODE_SCALE((uint)SCALE_BITS(0)[BLOCK_INDEX(row, s)]);
#endif
  return weights;
}
