// The tile multiply for operands that lie in local memory in chunks: four words along the depth, each
// a float, or with HALF_SUMS two halves. Both lanes of a half instruction then work on the same
// result, so that no operand has to be broadcast. Each lane sums a run of its own.

#if HALF_SUMS
#define CHUNK_SLICES 2
#else
#define CHUNK_SLICES 1
#endif
#define RUN_CHUNKS 8
#define WORD_OF(v, n) ((n) == 0 ? (v).x : (n) == 1 ? (v).y : (n) == 2 ? (v).z : (v).w)

// Work items take their rows and columns in Z order. Two neighbours then read the same chunk of
// either operand, which NVIDIA's local memory serves as one read.
#define COLUMN_LANE(lane, column_lanes) MOD(DIV(lane, 2), column_lanes)
#define ROW_LANE(lane, column_lanes) (MOD(lane, 2) + 2 * DIV(lane, 2 * (column_lanes)))

#define UNROLLED _Pragma("unroll")
#if LIMITS_UNROLLING
#define UNROLLED_IF_ALLOWED _Pragma("unroll 1")
#else
#define UNROLLED_IF_ALLOWED _Pragma("unroll 4")
#endif

#if HALF_SUMS
#define ADD_PAIRS(sum, word, pairs) \
  sum = ROUNDED(sum + as_halves(PASS_ARGS, (uint2)(word)) * as_halves(PASS_ARGS, pairs))
#define ADD_WORD(sums, i, word, channels)     \
  ADD_PAIRS(run[2 * (i)], word, channels.xy); \
  ADD_PAIRS(run[2 * (i) + 1], word, channels.zw)
#define DECLARE_CHUNK_RUN(count) DECLARE_RUN(2 * (count))
#define END_CHUNK_RUN(sums, count)                                      \
  UNROLLED for (int n = 0; n < (count); ++n) {                          \
    const HALVES a = run[2 * n], b = run[2 * n + 1];                    \
    sums[n] += (float4)((float)a.x, (float)a.z, (float)b.x, (float)b.z); \
    sums[n] += (float4)((float)a.y, (float)a.w, (float)b.y, (float)b.w); \
    run[2 * n] = run[2 * n + 1] = as_halves(PASS_ARGS, (uint2)(0));     \
  }
#else
#define ADD_WORD(sums, i, word, channels) sums[i] += as_float(word) * as_float4(channels)
#define DECLARE_CHUNK_RUN(count)
#define END_CHUNK_RUN(sums, count)
#endif

// Add one chunk of the depth to ROWS x `slices` sums. The work item's rows are ROW_LANES apart in
// `left`. `right` is [word of the chunk][slices][lanes] vectors of a slice's four channels, and
// points at the work item's lane. As outer products, successive instructions share an operand,
// which saves reads of the register file.
#define MULTIPLY_CHUNK(sums, left, right, slices, lanes)                         \
  uint4 rows[ROWS];                                                              \
  UNROLLED for (int r = 0; r < ROWS; ++r) rows[r] = (left)[r * ROW_LANES];       \
  UNROLLED for (int n = 0; n < 4 * (slices); ++n) {                              \
    const uint4 channels = (right)[n * (lanes)];                                 \
    UNROLLED for (int r = 0; r < ROWS; ++r) {                                    \
      const uint word = WORD_OF(rows[r], n / (slices));                          \
      ADD_WORD(sums, r * (slices) + n % (slices), word, channels);               \
    }                                                                            \
  }
