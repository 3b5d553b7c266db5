// Definitions for the kernels that multiply matrices in local memory.
//
// A panel is a run of lines, each of LINE_CHUNKS chunks of 16 bytes. A line belongs to one row of
// the left matrix or one column of the right, and runs along the depth. If the columns lie ACROSS,
// a line belongs to one step of the depth, and further columns follow ACROSS_STRIDE chunks later.
//
// A warp group is 128 work items, which multiply blocks of 64 rows. Of each eight columns, lane
// 4g + t of warp w holds four sums: columns 2t and 2t + 1 of row 16w + g, and of the row eight
// below.
//
// The file of a panel unit follows this one. Its products may run in the background.
//   publish_panels()                Goes before the barrier that shares a work item's chunks.
//   begin_products(), end_products()   Enclose a batch of the next two.
//   multiply_panels(sums, rows, columns, chunks, overwrite)   ROW_BLOCKS x COLUMNS, `chunks` deep
//   multiply_fragment(sums, fragment, columns)   64 x VALUE_COLUMNS, 16 deep, from registers
//   AWAIT_PRODUCTS(pending)         Waits for all batches but the latest `pending`.
//   SETTLE(name, sums)              Goes between that wait and the use of PANEL or FRAGMENT sums.

#define FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define WARP_ROW (16 * MOD(DIV(LANE, 32), 4))
#define SUM_ROW (WARP_ROW + DIV(MOD(LANE, 32), 4))
#define PANELS_START ((__local uint4*)scratch + UNIT_SCRATCH)
// The chunks of a line are permuted, so that one chunk of eight lines touches every memory bank.
#define CHUNK_AT(line, chunk) \
  ((line) * LINE_CHUNKS + ((chunk) ^ ((line) * LINE_CHUNKS >> 3 & (LINE_CHUNKS - 1))))

// A work item copies chunk OWN_CHUNK of the lines OWN_LINE(i) that are below `lines`.
#define OWN_CHUNK MOD(LANE, LINE_CHUNKS)
#define LINES_AT_ONCE (GROUP_SIZE / LINE_CHUNKS)
#define OWN_LINE(i) (DIV(LANE, LINE_CHUNKS) + (i) * LINES_AT_ONCE)
#define OWN_LINES(lines) (((lines) + LINES_AT_ONCE - 1) / LINES_AT_ONCE)
#define FOR_OWN_LINES(i, lines) \
  FOR(i, OWN_LINES(lines)) if (((i) + 1) * LINES_AT_ONCE <= (lines) || OWN_LINE(i) < (lines))

// END_COPIES closes a batch of copies. AWAIT_COPIES waits for all but the latest `pending` batches.
#if PTX
#define END_COPIES __asm__ volatile("cp.async.commit_group;")
#define AWAIT_COPIES(pending) \
  __asm__ volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory")
#else
#define END_COPIES
#define AWAIT_COPIES(pending)
#endif

// The shuffle tells the assembler that a warp's lanes agree, so descriptors stay in shared
// registers.
INLINE int own_warp_group(ARGS) {
  int number = DIV(LANE, 128);
#if PTX && GROUP_SIZE > 128
  __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(number));
#endif
  return number & (GROUP_SIZE / 128 - 1);
}

// Read 16 lines by two chunks, as four 8 x 8 matrices of halves, of which the second and the fourth
// are the lower lines. Lane 4g + t gets word t of line g of each, or of its transpose.
INLINE uint4 read_fragment(ARGS, const __local uint4* panel, const int line, const int chunk,
                           const bool transposed) {
  uint words[4];
#if PTX
  const uint address =
      (size_t)(panel + line * LINE_CHUNKS + CHUNK_AT(LANE & 15, chunk + (LANE >> 4 & 1)));
#define LOAD_MATRICES(modifier)                                                                \
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])            \
                   : "r"(address))
  if (transposed) LOAD_MATRICES(".trans");
  else LOAD_MATRICES("");
#else
  const int g = LANE >> 2 & 7, t = LANE & 3;
  FOR(m, 4) {
#define MATRIX_LINE(type, i) \
  ((const __local type*)(panel + CHUNK_AT(line + 8 * (m % 2) + (i), chunk + m / 2)))
    words[m] = transposed ? MATRIX_LINE(ushort, 2 * t)[g] | MATRIX_LINE(ushort, 2 * t + 1)[g] << 16
                          : MATRIX_LINE(uint, g)[t];
  }
#endif
  return (uint4)(words[0], words[1], words[2], words[3]);
}

// Put `columns` columns of a block's sums into local memory, in rows that are `stride` slices
// apart. Whole rows then reach the tensor together. A stride of 4n + 2 avoids bank conflicts.
INLINE void stage_sums(ARGS, const float* sums, const int columns, __local float4* to,
                       const int stride) {
  __local float2* own = (__local float2*)(to + SUM_ROW * stride) + MOD(LANE, 4);
  FOR(j, columns / 8) {
    own[4 * j] = (float2)(sums[4 * j], sums[4 * j + 1]);
    own[4 * j + 16 * stride] = (float2)(sums[4 * j + 2], sums[4 * j + 3]);
  }
}
