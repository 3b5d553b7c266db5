// A panel unit made of a matrix unit with NVIDIA's layout. Each warp reads the fragments of its own
// 16 rows and of all the columns. panels.cl describes the functions.

INLINE void publish_panels(ARGS) {}
INLINE void begin_products(ARGS) {}
INLINE void end_products(ARGS) {}
#define AWAIT_PRODUCTS(pending)
#define SETTLE(name, sums)

// The chunks in a depth of 16.
#define TILE_CHUNKS (HALF_PRODUCTS ? 2 : 4)

// Read a tile of 16 lines. The words of the upper eight lines come first.
INLINE void read_tile(ARGS, const __local uint4* panel, const int line, const int chunk,
                      uint* words) {
  FOR(i, TILE_CHUNKS / 2) {
    const uint4 fragment = read_fragment(PASS_ARGS, panel, line, chunk + 2 * i, false);
    words[2 * i] = fragment.x;
    words[2 * i + 1] = fragment.z;
    words[2 * i + TILE_CHUNKS] = fragment.y;
    words[2 * i + TILE_CHUNKS + 1] = fragment.w;
  }
}

// Read the same words from columns that lie across.
INLINE void read_tile_across(ARGS, const __local uint4* panel, const int line, const int block,
                             uint* words) {
  const uint4 fragment = read_fragment(PASS_ARGS, panel + 2 * block / LINE_CHUNKS * ACROSS_STRIDE,
                                       line, 2 * block % LINE_CHUNKS, true);
  words[0] = fragment.x;
  words[1] = fragment.y;
  words[2] = fragment.z;
  words[3] = fragment.w;
}

INLINE void add_tile(ARGS, float* sums, const uint* rows, const uint* columns,
                     __local float4* scratch) {
#if HALF_PRODUCTS
  const uint2 inputs[2] = {(uint2)(rows[0], rows[1]), (uint2)(rows[2], rows[3])};
#else
  const float4 inputs[2] = {as_float4((uint4)(rows[0], rows[1], rows[2], rows[3])),
                            as_float4((uint4)(rows[4], rows[5], rows[6], rows[7]))};
#endif
  float4 tile[2];
  FOR(r, 2) tile[r] = (float4)(sums[2 * r], sums[2 * r + 1], sums[2 * r + 4], sums[2 * r + 5]);
  multiply_tile(PASS_ARGS, inputs, columns, tile, scratch);
  FOR(r, 2) {
    sums[2 * r] = tile[r].x;
    sums[2 * r + 1] = tile[r].y;
    sums[2 * r + 4] = tile[r].z;
    sums[2 * r + 5] = tile[r].w;
  }
}

INLINE void multiply_panels(ARGS, float* sums, const __local uint4* rows,
                            const __local uint4* columns, const int chunks, const bool overwrite,
                            __local float4* scratch) {
  FOR(i, ROW_BLOCKS * COLUMNS / 2) sums[i] = overwrite ? 0.0f : sums[i];
  FOR(k, LINE_CHUNKS / TILE_CHUNKS) {
    if (k * TILE_CHUNKS >= chunks) continue;
    uint left[ROW_BLOCKS][2 * TILE_CHUNKS], right[2 * TILE_CHUNKS];
    FOR(r, ROW_BLOCKS) read_tile(PASS_ARGS, rows, 64 * r + WARP_ROW, k * TILE_CHUNKS, left[r]);
    FOR(j, COLUMNS / 16) {
#if ACROSS
      read_tile_across(PASS_ARGS, columns, 16 * k, j, right);
#else
      read_tile(PASS_ARGS, columns, 16 * j, k * TILE_CHUNKS, right);
#endif
      FOR(r, ROW_BLOCKS)
        add_tile(PASS_ARGS, sums + r * COLUMNS / 2 + 8 * j, left[r], right, scratch);
    }
  }
}

#if VALUE_COLUMNS
INLINE void multiply_fragment(ARGS, float* sums, const uint4 fragment, const __local uint4* columns,
                              __local float4* scratch) {
  uint left[4] = {fragment.x, fragment.z, fragment.y, fragment.w}, right[4];
  FOR(j, VALUE_COLUMNS / 16) {
    read_tile_across(PASS_ARGS, columns, 0, j, right);
    add_tile(PASS_ARGS, sums + 8 * j, left, right, scratch);
  }
}
#endif
