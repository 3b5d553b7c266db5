// Schedule for large products. Both operands pass through BUFFERS buffers in local memory, and are
// copied AHEAD steps before the panel unit multiplies them.
//
// A group is ROW_SPLIT x COLUMN_SPLIT x DEPTH_SPLIT warp groups, and a step has one line of depth
// for each of the last. PACKED_PANELS of weights are [tile][step] buffers of columns.
//
// With SPLIT_FLOATS, the unit needs a second panel of columns, and each step has sums of its own.

#include "matmul/epilogue.cl"

#define TILE_ROWS (64 * ROW_BLOCKS * ROW_SPLIT)
#define TILE_COLUMNS (COLUMNS * COLUMN_SPLIT)
#define COLUMN_LINES (DEPTH_SPLIT * TILE_COLUMNS)
#define ROW_CHUNKS (DEPTH_SPLIT * TILE_ROWS * LINE_CHUNKS)
#define COLUMN_CHUNKS (COLUMN_LINES * LINE_CHUNKS)
#define ROWS_IN(buffer) (PANELS_START + (buffer) * (ROW_CHUNKS + COLUMN_CHUNKS))
#define COLUMNS_IN(buffer) (ROWS_IN(buffer) + ROW_CHUNKS)
#define RESTS_OF(step) (ROWS_IN(BUFFERS) + ((step) & 1) * COLUMN_CHUNKS)
#define NEXT(buffer) ((buffer) + 1 == BUFFERS ? 0 : (buffer) + 1)
#define CHUNK_SLICES (HALF_PRODUCTS ? 2 : 1)
#define BLOCK_SUMS (COLUMNS / 2)

// Rows past the end become zeros. Reading the last row for each would congest its cache line.
INLINE void copy_rows(ARGS, const int4* cursors, const int first_row, const int step,
                      __local uint4* to) {
  FOR(share, DEPTH_SPLIT) FOR_OWN_LINES(i, TILE_ROWS) {
    const int k = ((step * DEPTH_SPLIT + share) * LINE_CHUNKS + OWN_CHUNK) * CHUNK_SLICES;
    const bool exists = args.dst.Rows() % TILE_ROWS == 0 && PRODUCT_ROWS == args.dst.Rows() ||
                        (DST_ROW(first_row + OWN_LINE(i))) < args.dst.Rows();
    copy_input(
        PASS_ARGS, cursors[i], k, exists,
        to + CHUNK_AT(OWN_LINE(0), OWN_CHUNK) + share * TILE_ROWS * LINE_CHUNKS + i * GROUP_SIZE);
  }
}

// The place of the i-th chunk of columns that this work item copies.
#if PACKED_PANELS
#define OWN_COLUMN_CHUNK(i) (LANE + (i) * GROUP_SIZE)
#else
#define OWN_COLUMN_CHUNK(i) (CHUNK_AT(OWN_LINE(0), OWN_CHUNK) + (i) * GROUP_SIZE)
#endif

INLINE void copy_columns(ARGS, const int matrix, const int column_tile, const int step,
                         __local uint4* buffer) {
  FOR_OWN_LINES(i, COLUMN_LINES) {
    __local uint4* to = buffer + OWN_COLUMN_CHUNK(i);
#if PACKED_PANELS
    const __global uint4* packed = (const __global uint4*)args.weights.GetPtr();
    start_copy(to,
               packed + ((column_tile * args.steps + step) * COLUMN_CHUNKS + LANE) + i * GROUP_SIZE,
               true);
#else
    const int share = DEPTH_SPLIT > 1 ? DIV(OWN_LINE(i), TILE_COLUMNS) : 0;
    const int line = OWN_LINE(i) - share * TILE_COLUMNS, first_column = column_tile * TILE_COLUMNS;
    const int first_chunk = (step * DEPTH_SPLIT + share) * LINE_CHUNKS;
#if ACROSS
    const int k = MOD(line, 8 * LINE_CHUNKS), column = first_column + line - k + 8 * OWN_CHUNK;
    copy_weight_chunk(PASS_ARGS, matrix, 8 * first_chunk + k, DIV(column, 4), to);
#else
    copy_weight_chunk(PASS_ARGS, matrix, first_column + line,
                      (first_chunk + OWN_CHUNK) * CHUNK_SLICES, to);
#endif
#endif
  }
}

// Wait for this work item's chunks of a step, and make them ready for the next barrier.
INLINE void receive(ARGS, const int step, const int buffer, __local float4* scratch) {
  AWAIT_COPIES(AHEAD - 1);
#if SPLIT_FLOATS
  FOR_OWN_LINES(i, COLUMN_LINES) {
    prepare_columns(PASS_ARGS, COLUMNS_IN(buffer) + OWN_COLUMN_CHUNK(i),
                    RESTS_OF(step) + OWN_COLUMN_CHUNK(i));
  }
#endif
  publish_panels(PASS_ARGS);
}

// The sums leave through local memory, in PASSES that each take a part of every warp group's
// columns. A work item finishes one slice of every ROWS_AT_ONCE-th row, BATCH rows at a time.
#define PASS_COLUMNS (COLUMNS / PASSES)
#define PASS_SLICES (PASS_COLUMNS / 4 * COLUMN_SPLIT)
#define STAGED_STRIDE (PASS_SLICES + 2)
#define ROWS_AT_ONCE (GROUP_SIZE / PASS_SLICES)
#define STAGED_SLICE MOD(LANE, PASS_SLICES)
#define TILE_SLICE(pass)                                                         \
  (DIV(STAGED_SLICE, PASS_COLUMNS / 4) * (COLUMNS / 4) + (pass) * (PASS_COLUMNS / 4) + \
   MOD(STAGED_SLICE, PASS_COLUMNS / 4))

INLINE void finish_pass(ARGS, const int first_row, const int s, const float4 bias,
                        const __local float4* staged) {
  if (DIV(LANE, PASS_SLICES) >= ROWS_AT_ONCE) return;
#pragma unroll 1
  for (int first = DIV(LANE, PASS_SLICES); first < TILE_ROWS; first += BATCH * ROWS_AT_ONCE) {
#define BATCH_ROW(i) (first + (i) * ROWS_AT_ONCE)
#define IS_IN_TILE(i) (TILE_ROWS % (BATCH * ROWS_AT_ONCE) == 0 || BATCH_ROW(i) < TILE_ROWS)
    float4 results[BATCH];
    FOR(i, BATCH) {
      const int row = IS_IN_TILE(i) ? BATCH_ROW(i) : 0;
      results[i] = bias;
      FOR(share, DEPTH_SPLIT)
        results[i] += staged[(share * TILE_ROWS + row) * STAGED_STRIDE + STAGED_SLICE];
    }
    WRITE_PRODUCTS(BATCH, results[i], IS_IN_TILE(i) ? first_row + BATCH_ROW(i) : INT_MAX, s);
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int warp_group = own_warp_group(PASS_ARGS);
  const int share = MOD(warp_group, DEPTH_SPLIT);
  const int own_column = MOD(DIV(warp_group, DEPTH_SPLIT), COLUMN_SPLIT);
  const int own_rows =
      share * TILE_ROWS + DIV(warp_group, DEPTH_SPLIT * COLUMN_SPLIT) * 64 * ROW_BLOCKS;
  const int own_columns = share * TILE_COLUMNS + own_column * COLUMNS;
  const int column_tile = MOD(tile, args.slice_tiles),
            first_slice = column_tile * (TILE_COLUMNS / 4);
  const int first_row = DIV(tile, args.slice_tiles) * TILE_ROWS, matrix = WEIGHTS_MATRIX(first_row);

  int4 cursors[OWN_LINES(TILE_ROWS)];
  FOR(i, OWN_LINES(TILE_ROWS))
    cursors[i] = locate_row(PASS_ARGS, first_row + OWN_LINE(i), first_slice);
#if PACKED_WEIGHTS
  FOR(step, AHEAD) copy_columns(PASS_ARGS, matrix, column_tile, step, COLUMNS_IN(step));
  float4 bias = read_bias(PASS_ARGS, first_slice + TILE_SLICE(0));
  AWAIT_INPUTS;
#else
  float4 bias = read_bias(PASS_ARGS, first_slice + TILE_SLICE(0));
#endif
  FOR(step, AHEAD) {
#if !PACKED_WEIGHTS
    copy_columns(PASS_ARGS, matrix, column_tile, step, COLUMNS_IN(step));
#endif
    copy_rows(PASS_ARGS, cursors, first_row, step, ROWS_IN(step));
    END_COPIES;
  }
  receive(PASS_ARGS, 0, 0, scratch);

  float sums[ROW_BLOCKS * BLOCK_SUMS];
  FOR(i, ROW_BLOCKS * BLOCK_SUMS) sums[i] = 0.0f;
#if SPLIT_FLOATS
  float step_sums[BLOCK_SUMS];
  FOR(i, BLOCK_SUMS) step_sums[i] = 0.0f;
#endif
  int buffer = 0, free_buffer = AHEAD % BUFFERS;
#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
    barrier(CLK_LOCAL_MEM_FENCE);
    const __local uint4* rows = ROWS_IN(buffer) + own_rows * LINE_CHUNKS;
    const __local uint4* columns = COLUMNS_IN(buffer) + own_columns * LINE_CHUNKS;
#if SPLIT_FLOATS
    multiply_split_panels(PASS_ARGS, step_sums, rows, columns,
                          RESTS_OF(step) + own_columns * LINE_CHUNKS);
#else
    begin_products(PASS_ARGS);
    multiply_panels(PASS_ARGS, sums, rows, columns, LINE_CHUNKS, false, scratch);
    end_products(PASS_ARGS);
#endif
    if (step + AHEAD < args.steps) {
      copy_rows(PASS_ARGS, cursors, first_row, step + AHEAD, ROWS_IN(free_buffer));
      copy_columns(PASS_ARGS, matrix, column_tile, step + AHEAD, COLUMNS_IN(free_buffer));
    }
    END_COPIES;
    buffer = NEXT(buffer);
    free_buffer = NEXT(free_buffer);
    if (step + 1 < args.steps) receive(PASS_ARGS, step + 1, buffer, scratch);
    AWAIT_PRODUCTS(PENDING);
#if SPLIT_FLOATS
    SETTLE(PANEL, step_sums);
    FOR(i, BLOCK_SUMS) sums[i] += step_sums[i];
#endif
  }
#if !SPLIT_FLOATS
  AWAIT_PRODUCTS(0);
  FOR(r, ROW_BLOCKS) SETTLE(PANEL, sums + r * BLOCK_SUMS);
#endif

  __local float4* staged = (__local float4*)PANELS_START;
  FOR(pass, PASSES) {
    if (pass > 0) bias = read_bias(PASS_ARGS, first_slice + TILE_SLICE(pass));
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR(r, ROW_BLOCKS) {
      stage_sums(PASS_ARGS, sums + r * BLOCK_SUMS + pass * PASS_COLUMNS / 2, PASS_COLUMNS,
                 staged + (own_rows + 64 * r) * STAGED_STRIDE + own_column * PASS_COLUMNS / 4,
                 STAGED_STRIDE);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_pass(PASS_ARGS, first_row, first_slice + TILE_SLICE(pass), bias, staged);
  }
}
