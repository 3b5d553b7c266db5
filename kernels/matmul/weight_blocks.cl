// The reads of the portable schedules, for a weight source that has `read_weight_line`. Its lines
// are output channels with TRANSPOSED_WEIGHTS, and otherwise input channels.

INLINE void read_weight_block(ARGS, const int first, const int run, const int index,
                              const int matrix, const int k, const int s, args.dst::type* block) {
  READ_TENSOR_BLOCK(block, args.dst::type, read_weight_line, TRANSPOSED_WEIGHTS, matrix, k, s);
}

INLINE args.dst::type read_weight_vector(ARGS, const int index, const int matrix,
                                         const int input_channel, const int s) {
#if TRANSPOSED_WEIGHTS
  args.dst::type block[4];
  read_weight_block(PASS_ARGS, 0, 0, 0, matrix, DIV(input_channel, 4), s, block);
  const int i = MOD(input_channel, 4);
  return i == 0 ? block[0] : i == 1 ? block[1] : i == 2 ? block[2] : block[3];
#else
  return read_weight_line(PASS_ARGS, matrix, input_channel, s);
#endif
}

INLINE void read_weight_panel(ARGS, const int index, const int matrix, const int k, const int s,
                              SIXTEEN* panel) {
  args.dst::type blocks[4][4];
#pragma unroll
  for (int j = 0; j < 4; ++j) read_weight_block(PASS_ARGS, 0, 0, 0, matrix, k, s + j, blocks[j]);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    panel[i] = (SIXTEEN)(blocks[0][i], blocks[1][i], blocks[2][i], blocks[3][i]);
}
