// A pointwise convolution fused with the depthwise one after it. The tensor between them is the
// largest of an inverted residual block, and here it never leaves local memory.
//
// A tile is TILE_HEIGHT x TILE_WIDTH pixels by SLICES slices. The work group first computes the
// patch of the pointwise result under those pixels' windows: on a MATRIX_UNIT, or else with ROWS
// pixels per work item, from packed weights that are [input slice][output slice] blocks. Then each
// work item computes a column of RUN pixels, which reuse their common reads.

#include "matmul/epilogue.cl"
#if MATRIX_UNIT
#include "matmul/sub_group_product.cl"
#else
#define UNIT_SCRATCH 0
#endif

#define TAPS (KERNEL_HEIGHT * KERNEL_WIDTH)
#define PIXELS (PATCH_HEIGHT * PATCH_WIDTH)
#define WINDOW_ITEMS (TILE_HEIGHT / RUN * TILE_WIDTH * SLICES)
#define SLICE __local args.dst::type

// Return the row of src at a pixel of the patch, or -1 outside. `corner` is (left, top, batch).
INLINE int row_at(ARGS, const int4 corner, const int pixel) {
  const int x = corner.x + MOD(pixel, PATCH_WIDTH), y = corner.y + DIV(pixel, PATCH_WIDTH);
  const bool inside = INSIDE(x, args.src.Width()) & INSIDE(y, args.src.Height()) & (pixel < PIXELS);
  return inside ? (corner.z * args.src.Height() + y) * args.src.Width() + x : -1;
}

// INTEGERS are padded with their zero point, and the bias subtracts what that adds to a sum.
INLINE args.dst::type finish_expansion(ARGS, args.dst::type value, const int row, const int s) {
  args.expansion.Link(value, max(row, 0), min(s, args.dst.Slices() - 1));
  return row < 0 ? (args.dst::type)(args.padding) : value;
}

INLINE void fill_patch(ARGS, const int4 corner, const int first_slice, SLICE* patch,
                       __local float4* scratch) {
#if MATRIX_UNIT
#pragma unroll 1
  for (int start = 0; start < PIXELS; start += SUB_GROUPS * 16 * ROW_BLOCKS) {
    const int first = start + SUB_GROUP * 16 * ROW_BLOCKS;
    int rows[OWN_ROWS];
    int4 cursors[OWN_ROWS];
#pragma unroll
    for (int r = 0; r < OWN_ROWS; ++r) {
      rows[r] = row_at(PASS_ARGS, corner, first + OWN_ROW(r));
      cursors[r] = (int4)(max(rows[r], 0));
    }
    const bool is_idle = first >= PIXELS && !UNIT_SCRATCH;  // A unit with scratch has barriers.
    args.dst::type results[RESULTS];
    multiply_blocks(PASS_ARGS, cursors, 0, DIV(first_slice, 4), 0, is_idle, scratch, results);
    if (is_idle) break;
#pragma unroll
    for (int i = 0; i < RESULTS; ++i) {
      const int r = i / OWN_SLICES, pixel = first + OWN_ROW(r), slice = OWN_RESULT(i % OWN_SLICES);
      results[i] = finish_expansion(PASS_ARGS, results[i], rows[r], first_slice + slice);
      if (pixel < PIXELS) patch[pixel * SLICES + slice] = results[i];
    }
  }
#else
#define RUNS ((PIXELS + ROWS - 1) / ROWS)
  // Every work item runs every iteration: in a chain, PoCL drops the last if only some of them do.
#pragma unroll 1
  for (int first_item = 0; first_item < RUNS * SLICES; first_item += GROUP_SIZE) {
    const int item = first_item + LANE;
    if (item >= RUNS * SLICES) continue;
    const int first = DIV(item, SLICES), slice = MOD(item, SLICES), s = first_slice + slice;
    int rows[ROWS];
    args.dst::type sums[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      rows[r] = row_at(PASS_ARGS, corner, first + r * RUNS);
      sums[r] = read_bias(PASS_ARGS, s);
    }
#if HALF_SUMS
    DECLARE_RUN(ROWS);
#endif
#pragma unroll 1
    for (int first_step = 0; first_step < args.steps; first_step += STEPS) {
#pragma unroll
      for (int step = 0; step < STEPS; ++step) {
        const int k = first_step + step;
        FACTOR weights[4];
        read_weight_block(PASS_ARGS, k * args.slice_tiles * SLICES + s, 1, 0, 0, k, s, weights);
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
          const INPUT_FACTOR input = AS_FACTOR(read_input(PASS_ARGS, (int4)(max(rows[r], 0)), k));
          ADD_PRODUCT(sums, r, input, weights);
        }
      }
#if HALF_SUMS
      END_RUN_AFTER(DIV(first_step, STEPS), DIV(args.steps, STEPS), STEPS, sums, ROWS);
#endif
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      sums[r] = finish_expansion(PASS_ARGS, sums[r], rows[r], s);
      if (first + r * RUNS < PIXELS) patch[(first + r * RUNS) * SLICES + slice] = sums[r];
    }
  }
#endif
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  SLICE* patch = (SLICE*)scratch + UNIT_SCRATCH;
  SLICE* filter = patch + PIXELS * SLICES;  // The taps, and then the bias.
  const int first_slice = MOD(tile, args.slice_tiles) * SLICES, place = DIV(tile, args.slice_tiles);
  const int first_x = MOD(place, args.tiles_across) * TILE_WIDTH;
  const int line = DIV(place, args.tiles_across);
  const int first_y = MOD(line, args.tiles_down) * TILE_HEIGHT, b = DIV(line, args.tiles_down);

  // Start from the last work item, since the first ones compute most of the patch.
  for (int i = GROUP_SIZE - 1 - LANE; i < (TAPS + 1) * SLICES; i += GROUP_SIZE)
    filter[i] = args.filter.Read(first_slice * (TAPS + 1) + i);
  const int4 corner =
      (int4)(first_x * STRIDE_X - args.pad_x, first_y * STRIDE_Y - args.pad_y, b, 0);
  fill_patch(PASS_ARGS, corner, first_slice, patch, scratch);
  barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll 1
  for (int first_item = 0; first_item < WINDOW_ITEMS; first_item += GROUP_SIZE) {
    const int item = first_item + LANE;
    if (item >= WINDOW_ITEMS) continue;
    const int slice = MOD(item, SLICES), across = MOD(DIV(item, SLICES), TILE_WIDTH);
    const int down = DIV(item, SLICES * TILE_WIDTH) * RUN;
    const SLICE* window =
        patch + (down * STRIDE_Y * PATCH_WIDTH + across * STRIDE_X) * SLICES + slice;
    args.dst::type sums[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) sums[i] = filter[TAPS * SLICES + slice];
    // A large window takes long to build if it is fully unrolled.
#if TAPS > 9
#pragma unroll 1
#else
#pragma unroll
#endif
    for (int kx = 0; kx < KERNEL_WIDTH; ++kx) {
#pragma unroll
      for (int ky = 0; ky < KERNEL_HEIGHT; ++ky) {
        const args.dst::type weight = filter[(ky * KERNEL_WIDTH + kx) * SLICES + slice];
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
          const int pixel = (i * STRIDE_Y + ky * DILATION_Y) * PATCH_WIDTH + kx * DILATION_X;
          sums[i] += window[pixel * SLICES] * weight;
        }
      }
    }
    const int x = first_x + across, y = first_y + down;
    const int first_row = (b * args.dst.Height() + y) * args.dst.Width() + x;
    const int count = x < args.dst.Width() ? args.dst.Height() - y : 0;
    WRITE_RESULTS(RUN, sums[i], i < count ? first_row + i * args.dst.Width() : INT_MAX,
                  first_slice + slice);
  }
}
