// Reads the right-hand matrix of a product from a plain tensor. `read(PASS_ARGS, matrix, line, s)`
// gives slice s of a line of that matrix. The lines run along the output channels, with a line for
// each input channel, or the other way round if the matrix is `transposed`.

// Set block[i] to the weights from input channel 4 k + i to output slice s.
#define READ_TENSOR_BLOCK(block, T, read, transposed, matrix, k, s)                             \
  {                                                                                             \
    const int line = 4 * ((transposed) ? (s) : (k)), slice = (transposed) ? (k) : (s);          \
    const T x = read(PASS_ARGS, matrix, line, slice);                                           \
    const T y = read(PASS_ARGS, matrix, line + 1, slice);                                       \
    const T z = read(PASS_ARGS, matrix, line + 2, slice);                                       \
    const T w = read(PASS_ARGS, matrix, line + 3, slice);                                       \
    block[0] = (transposed) ? (T)(x.x, y.x, z.x, w.x) : x;                                      \
    block[1] = (transposed) ? (T)(x.y, y.y, z.y, w.y) : y;                                      \
    block[2] = (transposed) ? (T)(x.z, y.z, z.z, w.z) : z;                                      \
    block[3] = (transposed) ? (T)(x.w, y.w, z.w, w.w) : w;                                      \
  }

#if MATRIX_UNIT
// Sets this lane's fragment of the 16 x 16 weights from input step `step` to output block `block`.
// For HALF_WEIGHTS, `read` gives the bits of four halves. The lane's and the element's parts of a
// position share no bit, so the compiler sees which elements lie in one slice, and reads it once.
#define READ_TENSOR_FRAGMENT(fragment, read, transposed, matrix, step, block)                 \
  {                                                                                           \
    const int2 tile = LINE_AND_CHANNEL(transposed, step, block);                              \
    const int2 own =                                                                          \
        LINE_AND_CHANNEL(transposed, LANE_WEIGHT_INPUT(UNIT_LANE), LANE_WEIGHT_OUTPUT(UNIT_LANE)); \
    uint bits[LANE_WEIGHTS];                                                                  \
    _Pragma("unroll") for (int e = 0; e < LANE_WEIGHTS; ++e) {                                \
      const int2 element =                                                                    \
          LINE_AND_CHANNEL(transposed, ELEMENT_WEIGHT_INPUT(e), ELEMENT_WEIGHT_OUTPUT(e));    \
      const int slice = 4 * tile.y + (own.y >> 2) + (element.y >> 2);                         \
      const int line = 16 * tile.x + own.x + element.x;                                       \
      bits[e] = weight_bits(PASS_ARGS, read(PASS_ARGS, matrix, line, slice), own.y, element.y); \
    }                                                                                         \
    _Pragma("unroll") for (int e = 0; e < FRAGMENT_WORDS; ++e)                                \
      fragment[e] = FRAGMENT_WORD(bits, e);                                                   \
  }
#define LINE_AND_CHANNEL(transposed, input, output) \
  ((transposed) ? (int2)(output, input) : (int2)(input, output))

// Pick channel `own + element` of a slice. Only `element` is known when compiling, and selecting
// by the bits of `own` keeps the slice in registers, where indexing it would not.
#if HALF_WEIGHTS
#define FRAGMENT_WORD(bits, e) (bits[2 * (e)] | bits[2 * (e) + 1] << 16)
INLINE uint weight_bits(ARGS, const uint2 slice, const int own, const int element) {
  const uint2 words = own & 2 ? slice.yx : slice;
  return (element & 2 ? words.y : words.x) >> 16 * ((own | element) & 1) & 0xffff;
}
#else
#define FRAGMENT_WORD(bits, e) bits[e]
INLINE uint weight_bits(ARGS, const float4 slice, const int own, const int element) {
  const float4 pairs = own & 2 ? slice.zwxy : slice;
  return as_uint(lane_float(own & 1 ? pairs.yxwz : pairs, element & 3));
}
#endif
#endif
