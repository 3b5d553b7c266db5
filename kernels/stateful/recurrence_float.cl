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

// Add to `sum` the first `count` elements of a row of the workspace, times slice s of the matrix
// that READ gives. Sixteen reads are in flight, since their latency bounds a time step.
#define ADD_PRODUCT(sum, row, count, READ)                                                  \
  for (int k = 0; k + 16 <= (count); k += 16) {                                             \
    float4 factors[4], lines[16];                                                           \
    _Pragma("unroll") for (int i = 0; i < 4; ++i)                                           \
      factors[i] = load(PASS_ARGS, row, k / 4 + i);                                         \
    _Pragma("unroll") for (int i = 0; i < 16; ++i) lines[i] = READ(k + i);                  \
    _Pragma("unroll") for (int i = 0; i < 16; ++i)                                          \
      sum += lane_float(factors[i / 4], i % 4) * lines[i];                                  \
  }                                                                                         \
  _Pragma("unroll 4") for (int k = (count) & ~15; k < (count); ++k)                         \
    sum += load_element(PASS_ARGS, row, k) * READ(k)

INLINE float4 gate_sum(ARGS, const int state, const int row, const int gate, const int s) {
#define FROM_INPUT(at) args.src.ReadFlat((row * args.gates + gate) * args.cells + (at))
  float4 sum = GATHERED(FROM_INPUT, slice_channels(s, args.cells));
#if DIAGONAL
  sum += load(PASS_ARGS, state, s) * args.recurrent.ReadRow(gate, s);
#endif
#if MATRIX
#define RECURRENT(k) args.recurrent.ReadRow(gate * args.outputs + (k), s)
  ADD_PRODUCT(sum, state, args.outputs, RECURRENT);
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
  ADD_PRODUCT(sum, hidden, args.cells, PROJECTION);
  return clipped(PASS_ARGS, sum, -args.projection_clip, args.projection_clip);
}
#endif
