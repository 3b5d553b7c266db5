// The arithmetic of recurrence.cl for int8 activations and an int16 cell, rounded as in LiteRT.
//
// Gates have 3 integer bits before their activation, and none after it. Activations are lookup
// tables. A gate's row of `scales` holds a multiplier and a shift each for the input, the state,
// the peephole and the normalization, and then the variance to use in place of zero.

#include "lib/fixed_point.cl"

#define VECTOR int4
#define ONE 32767

INLINE int4 load(ARGS, const int row, const int s) {
  return as_int4(args.workspace.ReadRow(row, s));
}

INLINE int load_element(ARGS, const int row, const int index) {
  return as_int(args.workspace.ReadFlat(row * args.workspace.Channels() + index));
}

// Add a rescaled sum to `total`, and saturate to 16 bits.
INLINE int4 accumulate(ARGS, const int4 total, const int4 sum, const int2 scale) {
  const int4 term = rescale(sum, (int4)(scale.x), (int4)(scale.y));
  return clamp(add_sat(total, term), (int4)(-32768), (int4)(32767));
}

INLINE int4 logistic(ARGS, const int4 x) {
#define LOGISTIC_OF(at) args.logistic_table.ReadFlat((at) + 32768)
  return GATHERED(LOGISTIC_OF, x);
}

INLINE int4 gate_sum(ARGS, const int state, const int row, const int gate, const int s) {
  const int inputs = args.src.Channels();
  int4 from_input = NORMALIZED ? (int4)(0) : args.bias.ReadRow(gate, s), from_state = (int4)(0);
#pragma unroll 8
  for (int k = 0; k < inputs; ++k) {
    from_input += (args.src.ReadFlat(row * inputs + k) - args.input_zero) *
                  args.weights.ReadRow(gate * inputs + k, s);
  }
#pragma unroll 8
  for (int k = 0; k < args.outputs; ++k) {
    from_state += (load_element(PASS_ARGS, state, k) - args.state_zero) *
                  args.recurrent.ReadRow(gate * args.outputs + k, s);
  }
  const int4 scales = args.scales.ReadRow(gate, 0);
  const int4 first = accumulate(PASS_ARGS, (int4)(0), from_input, scales.xy);
  return accumulate(PASS_ARGS, first, from_state, scales.zw);
}

#if PEEPHOLES
INLINE int4 add_peephole(ARGS, const int4 sum, const int4 cell, const int gate, const int s) {
  const int4 scales = args.scales.ReadRow(gate, 1);
  const int4 terms = cell * args.peepholes.ReadRow(gate - 1, s);
  const int right = max(-scales.y, 0);
  const int4 scaled = rescale(terms, (int4)(scales.x), (int4)(max(scales.y, 0)));
  // LiteRT has no reference kernel here. Its vector code, which handles each full block of 16
  // cells, rounds ties up.
  const int4 up = (scaled >> right) + (right ? (scaled >> max(right - 1, 0)) & 1 : (int4)(0));
  const int4 term = s < 4 * DIV(args.cells, 16) ? up : rounding_shift(scaled, (int4)(right));
  return clamp(add_sat(sum, term), (int4)(-32768), (int4)(32767));
}
#endif

#if NORMALIZED
// Return 1 / sqrt(x) as a multiplier and a shift, by five Newton steps with three integer bits.
INLINE int2 inverse_root(ARGS, const int x) {
  if (x <= 1) return (int2)(INT_MAX, 0);
  const int quarters = x >= (1 << 29), reduced = x >> (2 * quarters);
  const int pairs = (clz(reduced) - 1) / 2 - 1, shift = 11 + quarters - pairs;
  const int4 halved = rounding_shift((int4)((reduced << (2 * pairs)) >> 1), (int4)(1));
  int4 guess = (int4)(1 << 28);
  for (int step = 0; step < 5; ++step) {
    const int4 cube = high_multiply(high_multiply(guess, guess), guess);
    const int4 excess = high_multiply(halved, saturating_shift(cube, (int4)(6)));
    guess = saturating_shift(high_multiply((int4)(3 << 27), guess) - excess, (int4)(3));
  }
  const int root = high_multiply(guess, (int4)(1518500250)).x;  // Times sqrt(2) / 2.
  return (int2)(root << max(-shift, 0), -max(shift, 0));
}

INLINE int4 normalized(ARGS, const int row, const int gate, const int s) {
  long sum = 0, squares = 0;
  for (int k = 0; k < args.cells; ++k) {
    const int element = load_element(PASS_ARGS, row, k);
    sum += element;
    squares += element * element;
  }
  const long mean = sum * 1024 / args.cells;
  const int variance = (int)((squares * ((1 << 20) / args.cells) - mean * mean) / (1 << 20));
  const int4 scales = args.scales.ReadRow(gate, 1), guard = args.scales.ReadRow(gate, 2);
  const int2 root = inverse_root(PASS_ARGS, variance < 1 ? guard.x : variance);
  const int4 offset = 1024 * load(PASS_ARGS, row, s) - (int)mean;
  const uint4 standard = as_uint4(rescale(offset, (int4)(root.x), (int4)(root.y)));
  const uint4 gained = standard * as_uint4(args.gains.ReadRow(gate, s));
  const int4 biased = as_int4(gained + as_uint4(args.bias.ReadRow(gate, s)));
  return accumulate(PASS_ARGS, (int4)(0), rounding_shift(biased, (int4)(10)), scales.zw);
}
#endif

INLINE int4 next_cell(ARGS, const int4 cell, const int4 forget, const int4 input,
                      const int4 candidate) {
#define CANDIDATE_TANH(at) args.tanh_table.ReadFlat((at) + 32768)
  const int4 added = input * GATHERED(CANDIDATE_TANH, candidate);
  const int4 next = rounding_shift(forget * cell, (int4)(15)) +
                    rounding_shift(added, (int4)(args.cell_shift));
  return clamp(next, (int4)(args.cell_low), (int4)(args.cell_high));
}

INLINE int4 hidden_of(ARGS, const int4 output, const int4 cell) {
#define CELL_TANH(at) args.cell_tanh_table.ReadFlat((at) + 32768)
  const int2 scale = (int2)(args.hidden_multiplier, args.hidden_shift);
  const int4 product = output * GATHERED(CELL_TANH, cell);
  const int4 hidden = accumulate(PASS_ARGS, (int4)(args.hidden_zero), product, scale);
  return clamp(hidden, (int4)(-128), (int4)(127));
}

#if PROJECTED
INLINE int4 projection(ARGS, const int hidden, const int s) {
  int4 sum = args.projection_bias.ReadRow(0, s);
  for (int k = 0; k < args.cells; ++k)
    sum += (load_element(PASS_ARGS, hidden, k) - args.hidden_zero) * args.projection.ReadRow(k, s);
  const int2 scale = (int2)(args.projection_multiplier, args.projection_shift);
  const int4 state = accumulate(PASS_ARGS, (int4)(args.state_zero), sum, scale);
  return clamp(state, (int4)(args.state_low), (int4)(args.state_high));
}
#endif
