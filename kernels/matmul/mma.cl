// Schedule for a matrix unit. A group is ROW_SPLIT x BLOCK_SPLIT x DEPTH_SPLIT sub-groups.

#include "matmul/epilogue.cl"
#include "matmul/sub_group_product.cl"

#define ROW_SPLIT (SUB_GROUPS / (BLOCK_SPLIT * DEPTH_SPLIT))
#define TOTALS ((RESULTS + DEPTH_SPLIT - 1) / DEPTH_SPLIT)

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int share = MOD(SUB_GROUP, DEPTH_SPLIT);
  const int column = MOD(DIV(SUB_GROUP, DEPTH_SPLIT), BLOCK_SPLIT);
  const int line = DIV(SUB_GROUP, DEPTH_SPLIT * BLOCK_SPLIT);
  const int first_row = (DIV(tile, args.slice_tiles) * ROW_SPLIT + line) * 16 * ROW_BLOCKS;
  const int first_block = (MOD(tile, args.slice_tiles) * BLOCK_SPLIT + column) * BLOCKS;

  int4 cursors[OWN_ROWS];
#pragma unroll
  for (int r = 0; r < OWN_ROWS; ++r)
    cursors[r] = locate_row(PASS_ARGS, first_row + OWN_ROW(r), 4 * first_block);
  args.dst::type results[RESULTS];
  multiply_blocks(PASS_ARGS, cursors, WEIGHTS_MATRIX(first_row), first_block, share, false,
                  scratch, results);

#if SPLIT_DEPTH
  // Each sub-group that shares the depth totals every DEPTH_SPLIT-th result of them all.
  __local args.dst::type* all_shares = (__local args.dst::type*)scratch + UNIT_SCRATCH;
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) all_shares[i * GROUP_SIZE + LANE] = results[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (share < RESULTS) {
#define OWN(i) min((i) * DEPTH_SPLIT + share, RESULTS - 1)
#pragma unroll
    for (int i = 0; i < TOTALS; ++i) {
      const __local args.dst::type* shares =
          all_shares + OWN(i) * GROUP_SIZE + LANE - SUB_GROUP_SIZE * share;
      results[i] = shares[0];
#pragma unroll
      for (int other = 1; other < DEPTH_SPLIT; ++other) {
        results[i] += shares[SUB_GROUP_SIZE * other];
      }
    }
    WRITE_PRODUCTS(TOTALS, results[i],
                   i * DEPTH_SPLIT + share < RESULTS ? first_row + OWN_ROW(DIV(OWN(i), OWN_SLICES))
                                                     : INT_MAX,
                   4 * first_block + OWN_RESULT(MOD(OWN(i), OWN_SLICES)));
  }
#else
  WRITE_PRODUCTS(RESULTS, results[i], first_row + OWN_ROW(i / OWN_SLICES),
                 4 * first_block + OWN_RESULT(i % OWN_SLICES));
#endif
}
