// The tile multiply for operands that lie in local memory in chunks: 16 bytes along the depth, which
// are four floats, or with HALF_SUMS eight halves. Both lanes of a half instruction then work on
// the same result, so that no operand has to be broadcast. Each lane sums a run of its own.

#if HALF_SUMS
#define CHUNK_SLICES 2
#else
#define CHUNK_SLICES 1
#endif
#define RUN_CHUNKS 8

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
INLINE HALVES multiply_pairs(ARGS, HALVES sum, const uint4 row, const uint4 a, const uint4 b) {
  sum = ROUNDED(sum + as_halves(PASS_ARGS, row.xx) * as_halves(PASS_ARGS, (uint2)(a.x, b.x)));
  sum = ROUNDED(sum + as_halves(PASS_ARGS, row.yy) * as_halves(PASS_ARGS, (uint2)(a.y, b.y)));
  sum = ROUNDED(sum + as_halves(PASS_ARGS, row.zz) * as_halves(PASS_ARGS, (uint2)(a.z, b.z)));
  return ROUNDED(sum + as_halves(PASS_ARGS, row.ww) * as_halves(PASS_ARGS, (uint2)(a.w, b.w)));
}

#define ADD_CHUNK(sums, i, row, columns)                                                    \
  run[2 * (i)] = multiply_pairs(PASS_ARGS, run[2 * (i)], row, columns[0], columns[1]);      \
  run[2 * (i) + 1] = multiply_pairs(PASS_ARGS, run[2 * (i) + 1], row, columns[2], columns[3])
#define DECLARE_CHUNK_RUN(count) DECLARE_RUN(2 * (count))
#define END_CHUNK_RUN(sums, count)                                      \
  UNROLLED for (int n = 0; n < (count); ++n) {                          \
    const HALVES a = run[2 * n], b = run[2 * n + 1];                    \
    sums[n] += (float4)((float)a.x, (float)a.z, (float)b.x, (float)b.z); \
    sums[n] += (float4)((float)a.y, (float)a.w, (float)b.y, (float)b.w); \
    run[2 * n] = run[2 * n + 1] = as_halves(PASS_ARGS, (uint2)(0));     \
  }
#else
#define ADD_CHANNEL(sum, row, columns, c) \
  sum += as_float(row.c) * as_float4((uint4)(columns[0].c, columns[1].c, columns[2].c, columns[3].c))
#define ADD_CHUNK(sums, i, row, columns)   \
  ADD_CHANNEL(sums[i], row, columns, x);   \
  ADD_CHANNEL(sums[i], row, columns, y);   \
  ADD_CHANNEL(sums[i], row, columns, z);   \
  ADD_CHANNEL(sums[i], row, columns, w)
#define DECLARE_CHUNK_RUN(count)
#define END_CHUNK_RUN(sums, count)
#endif

// Add one chunk of the depth to ROWS x `slices` sums. The work item's rows are ROW_LANES apart in
// `left`. `right` is [channel of a slice][slices][lanes], and points at the work item's lane.
#define MULTIPLY_CHUNK(sums, left, right, slices, lanes)                                  \
  UNROLLED for (int j = 0; j < (slices); ++j) {                                           \
    uint4 columns[4];                                                                     \
    UNROLLED for (int n = 0; n < 4; ++n) columns[n] = (right)[(n * (slices) + j) * (lanes)]; \
    UNROLLED for (int r = 0; r < ROWS; ++r) {                                             \
      const uint4 row = (left)[r * ROW_LANES];                                            \
      ADD_CHUNK(sums, r * (slices) + j, row, columns);                                    \
    }                                                                                     \
  }
