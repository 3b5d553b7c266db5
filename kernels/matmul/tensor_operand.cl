// Reads the right-hand matrix of a product from a plain tensor. `read(PASS_ARGS, matrix, line, s)`
// gives slice s of a line of that matrix. The lines run along the output channels, with a line for
// each input channel, or the other way round if the matrix is `transposed`.

// Sets block[i] to the weights from input channel 4 k + i to output slice s.
#define READ_TENSOR_BLOCK(block, T, read, transposed, matrix, k, s)                             \
  {                                                                                             \
    const int line = 4 * ((transposed) ? (s) : (k)), slice = (transposed) ? (k) : (s);          \
    const T x = read(PASS_ARGS, matrix, line, slice), y = read(PASS_ARGS, matrix, line + 1, slice); \
    const T z = read(PASS_ARGS, matrix, line + 2, slice);                                       \
    const T w = read(PASS_ARGS, matrix, line + 3, slice);                                       \
    block[0] = (transposed) ? (T)(x.x, y.x, z.x, w.x) : x;                                      \
    block[1] = (transposed) ? (T)(x.y, y.y, z.y, w.y) : y;                                      \
    block[2] = (transposed) ? (T)(x.z, y.z, z.z, w.z) : z;                                      \
    block[3] = (transposed) ? (T)(x.w, y.w, z.w, w.w) : w;                                      \
  }

#if MATRIX_UNIT
// Sets this lane's fragment of the 16 x 16 weights from input step `step` to output block `block`.
// The lane's and the element's parts of a position share no bit, so the compiler can see which
// elements lie in one slice, and reads it once.
#define READ_TENSOR_FRAGMENT(fragment, read, transposed, matrix, step, block)                   \
  {                                                                                             \
    const int2 tile = (int2)(step, block);                                                      \
    const int2 own = (int2)(LANE_WEIGHT_INPUT(UNIT_LANE), LANE_WEIGHT_OUTPUT(UNIT_LANE));       \
    float weights[LANE_WEIGHTS];                                                                \
    _Pragma("unroll") for (int e = 0; e < LANE_WEIGHTS; ++e) {                                  \
      const int2 element = (int2)(ELEMENT_WEIGHT_INPUT(e), ELEMENT_WEIGHT_OUTPUT(e));           \
      const int2 lines = 16 * tile + own + element, lanes = (own & 3) + (element & 3);          \
      const int2 slices = 4 * tile + (own >> 2) + (element >> 2);                               \
      weights[e] = (transposed) ? lane_float(read(PASS_ARGS, matrix, lines.y, slices.x), lanes.x) \
                                : lane_float(read(PASS_ARGS, matrix, lines.x, slices.y), lanes.y); \
    }                                                                                           \
    _Pragma("unroll") for (int e = 0; e < FRAGMENT_WORDS; ++e)                                  \
      fragment[e] = FRAGMENT_WORD(weights, e);                                                  \
  }
#if HALF_WEIGHTS
#define FRAGMENT_WORD(weights, e) pack_half2((float2)(weights[2 * (e)], weights[2 * (e) + 1]))
#else
#define FRAGMENT_WORD(weights, e) as_uint(weights[e])
#endif
#endif
