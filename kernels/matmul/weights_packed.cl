// Weight source for constants, which the host has packed in the order that the schedule reads them.
// Only the position in that order matters here. A decoder file supplies DECODE(n, index), which
// gives vector number `index` of those with n weights, as floats or as stored integers.

#include "matmul/multiply.cl"

#define STORED(type, index) ((const __global type*)args.weights.GetPtr())[index]
#if INTEGER_WEIGHTS
#define WEIGHTS(n, index) \
  convert_##args.dst::scalar_type##n(DECODE(n, index) - args.weights_zero_point)
#else
#define WEIGHTS(n, index) DECODE(n, index)
#endif
#if HALF_SUMS
#define WEIGHT_FACTOR(index) STORED(uint2, index)
#elif BYTE_PRODUCTS
#define WEIGHT_FACTOR(index) AS_FACTOR(DECODE(4, index))
#else
#define WEIGHT_FACTOR(index) WEIGHTS(4, index)
#endif

INLINE args.dst::type read_bias(ARGS, const int s) { return args.bias.Read(s); }

INLINE FACTOR read_weight_vector(ARGS, const int index, const int matrix, const int input_channel,
                                 const int s) {
  return WEIGHT_FACTOR(index);
}

// Read block number `index` of the run of `run` blocks that starts at `first`. Float weights are
// interleaved across a run, so that neighbouring work items read neighbouring vectors. A block of
// integers is small enough for one read.
INLINE void read_weight_block(ARGS, const int first, const int run, const int index,
                              const int matrix, const int k, const int s, FACTOR* block) {
#if BYTE_PRODUCTS
  const uint4 words = as_uint4(convert_char16(DECODE(16, first + index)));
  block[0] = words.x;
  block[1] = words.y;
  block[2] = words.z;
  block[3] = words.w;
#elif INTEGER_WEIGHTS
  const SIXTEEN weights = WEIGHTS(16, first + index);
  block[0] = weights.s0123;
  block[1] = weights.s4567;
  block[2] = weights.s89ab;
  block[3] = weights.scdef;
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) block[i] = WEIGHT_FACTOR(4 * first + i * run + index);
#endif
}

INLINE void read_weight_panel(ARGS, const int index, const int matrix, const int k, const int s,
                              SIXTEEN* panel) {
#pragma unroll
  for (int i = 0; i < 4; ++i) panel[i] = WEIGHTS(16, 4 * index + i);
}

#if MATRIX_UNIT
// A fragment is read in chunks of 16 bytes, or of eight integers, with the lanes interleaved.
INLINE void read_weight_fragment(ARGS, const int index, const int matrix, const int step,
                                 const int block, uint* fragment) {
#pragma unroll
  for (int i = 0; i < FRAGMENT_WORDS / CHUNK_WORDS; ++i) {
    const int chunk = (index * (FRAGMENT_WORDS / CHUNK_WORDS) + i) * SUB_GROUP_SIZE + UNIT_LANE;
#if INTEGERS
#if STORED_AS_OPERANDS
    const uint2 words = STORED(uint2, chunk);
#else
    const int8 weights = DECODE(8, chunk);
    const uint2 words =
        (uint2)(pack_bytes(PASS_ARGS, weights.lo), pack_bytes(PASS_ARGS, weights.hi));
#endif
#else
#if STORED_AS_OPERANDS
    const uint4 words = STORED(uint4, chunk);
#else
    const float8 weights = WEIGHTS(8, chunk);  // Small integers are exact in half.
    const uint4 words = (uint4)(pack_half4(weights.lo), pack_half4(weights.hi));
#endif
    fragment[CHUNK_WORDS * i + 2] = words.z;
    fragment[CHUNK_WORDS * i + 3] = words.w;
#endif
    fragment[CHUNK_WORDS * i] = words.x;
    fragment[CHUNK_WORDS * i + 1] = words.y;
  }
}
#endif
