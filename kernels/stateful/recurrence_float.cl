// The arithmetic of recurrence.cl in float. `src` holds the input's contribution to each gate.

#define VECTOR float4
#define ONE 1.0f

INLINE float4 load(ARGS, const int row, const int s) {
  return as_float4(args.workspace.ReadRow(row, s));
}

INLINE float load_element(ARGS, const int row, const int index) {
  return as_float(args.workspace.ReadFlat(row * args.workspace.Channels() + index));
}

INLINE float4 clipped(ARGS, const float4 x, const float low, const float high) {
  return select(select(x, (float4)(high), x > high), (float4)(low), x < low);
}

INLINE float4 activate(ARGS, const float4 x) {
  return TANH ? tanh(x) : clipped(PASS_ARGS, x, args.low, args.high);
}

INLINE float4 logistic(ARGS, const float4 x) { return 1.0f / (1.0f + exp(-x)); }

// Add to `sum` the elements `begin` (a multiple of four) to `end` of a row of the workspace, times
// slice s of the matrix that READ gives. Reads go in batches, since their latency bounds a step.
#define ADD_PRODUCT(sum, row, begin, end, READ)                                             \
  int k = (begin);                                                                          \
  for (; k + 8 <= (end); k += 8) {                                                          \
    const float4 low = load(PASS_ARGS, row, k / 4), high = load(PASS_ARGS, row, k / 4 + 1); \
    float4 lines[8];                                                                        \
    _Pragma("unroll") for (int i = 0; i < 8; ++i) lines[i] = READ(k + i);                   \
    _Pragma("unroll") for (int i = 0; i < 8; ++i)                                           \
      sum += lane_float(i < 4 ? low : high, i % 4) * lines[i];                              \
  }                                                                                         \
  for (; k < (end); ++k) sum += load_element(PASS_ARGS, row, k) * READ(k)
#if MATRIX
#define RECURRENT(k) args.recurrent.ReadRow(gate * args.outputs + (k), s)
#endif

#if SPLIT
// Each slice of a gate is shared among `parts` work items, which leave their sums in scratch.
INLINE void multiply_state(ARGS, const int state, __local float4* scratch) {
  const int slices = DIV(args.cells + 3, 4), items = args.gates * slices, part = DIV(LANE, items);
  const int gate = DIV(MOD(LANE, items), slices), s = MOD(LANE, slices);
  const int share = DIV(args.outputs + 8 * args.parts - 1, 8 * args.parts) * 8;
  float4 sum = (float4)(0.0f);
  ADD_PRODUCT(sum, state, part * share, min((part + 1) * share, args.outputs), RECURRENT);
  scratch[LANE] = sum;
}
#endif

INLINE float4 gate_sum(ARGS, const int state, const int row, const int gate, const int s) {
#define FROM_INPUT(at) args.src.ReadFlat((row * args.gates + gate) * args.cells + (at))
  float4 sum = GATHERED(FROM_INPUT, slice_channels(s, args.cells));
#if DIAGONAL
  sum += load(PASS_ARGS, state, s) * args.recurrent.ReadRow(gate, s);
#endif
#if MATRIX
#if !SPLIT
  ADD_PRODUCT(sum, state, 0, args.outputs, RECURRENT);
#endif
#endif
  return sum;
}

#if PEEPHOLES
INLINE float4 add_peephole(ARGS, const float4 sum, const float4 cell, const int gate, const int s) {
  return sum + cell * args.peepholes.ReadRow(gate - 1, s);
}
#endif

#if NORMALIZED
INLINE float4 normalized(ARGS, const int row, const int gate, const int s) {
  float4 sums = (float4)(0.0f), squares = (float4)(0.0f);
  for (int k = 0; 4 * k < args.cells; ++k)
    sums += first_lanes_float(load(PASS_ARGS, row, k), args.cells - 4 * k);
  const float mean = (sums.x + sums.y + sums.z + sums.w) / args.cells;
  for (int k = 0; 4 * k < args.cells; ++k) {
    const float4 offset = first_lanes_float(load(PASS_ARGS, row, k) - mean, args.cells - 4 * k);
    squares += offset * offset;
  }
  const float variance = (squares.x + squares.y + squares.z + squares.w) / args.cells;
  const float4 standard = (load(PASS_ARGS, row, s) - mean) * rsqrt(variance + 1e-8f);
  return standard * args.gains.ReadRow(gate, s) + args.bias.ReadRow(gate, s);
}
#endif

INLINE float4 next_cell(ARGS, const float4 cell, const float4 forget, const float4 input,
                        const float4 candidate) {
  const float4 next = forget * cell + input * activate(PASS_ARGS, candidate);
  return clipped(PASS_ARGS, next, -args.cell_clip, args.cell_clip);
}

INLINE float4 hidden_of(ARGS, const float4 output, const float4 cell) {
  return output * activate(PASS_ARGS, cell);
}

#if PROJECTED
INLINE float4 projection(ARGS, const int hidden, const int s) {
  float4 sum = args.projection_bias.ReadRow(0, s);
#define PROJECTION(k) args.projection.ReadRow((k), s)
  ADD_PRODUCT(sum, hidden, 0, args.cells, PROJECTION);
  return clipped(PASS_ARGS, sum, -args.projection_clip, args.projection_clip);
}
#endif
