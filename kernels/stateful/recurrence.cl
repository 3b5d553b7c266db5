// The time loop of an LSTM, or with SIMPLE of a plain RNN. A work group runs one sequence.
//
// The gates are, in order: candidate, forget, output, and input unless that is COUPLED to forget.
// The group keeps each of its vectors in a row of `workspace`, so their size is unlimited. The
// included file supplies the arithmetic, on 4-vectors of the type VECTOR.

#define CANDIDATE 0
#define FORGET 1
#define OUTPUT 2
#define INPUT 3
#define CELL 4
#define HIDDEN 5
#define STATE 6
#define WORK_ROW(place) (7 * batch + (place))
#define FOR_SLICES(s, count) for (int s = LANE; 4 * s < (count); s += GROUP_SIZE)
#define GATHERED(read, at) ((VECTOR)(read((at).x), read((at).y), read((at).z), read((at).w)))

#if INTEGER
#include "stateful/recurrence_integer.cl"
#else
#include "stateful/recurrence_float.cl"
#endif

INLINE void store(ARGS, const VECTOR value, const int row, const int s) {
  args.workspace.StoreRow(as_uint4(value), row, s);
}

INLINE void start_sequence(ARGS, const int batch) {
#define OLD_STATE(at) args.state.ReadFlat(batch * args.outputs + (at))
  FOR_SLICES(s, args.outputs)
    store(PASS_ARGS, GATHERED(OLD_STATE, slice_channels(s, args.outputs)), WORK_ROW(STATE), s);
#if !SIMPLE
#define OLD_CELL(at) args.cell.ReadFlat(batch * args.cells + (at))
  FOR_SLICES(s, args.cells)
    store(PASS_ARGS, GATHERED(OLD_CELL, slice_channels(s, args.cells)), WORK_ROW(CELL), s);
#endif
}

// The output gate's peephole reads the new cell, so update_cells adds it later.
INLINE void sum_gates(ARGS, const int batch, const int row, __local float4* scratch) {
#if SPLIT
  multiply_state(PASS_ARGS, WORK_ROW(STATE), scratch);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  const int slices = DIV(args.cells + 3, 4);
  for (int item = LANE; item < args.gates * slices; item += GROUP_SIZE) {
    const int gate = DIV(item, slices), s = MOD(item, slices);
    VECTOR sum = gate_sum(PASS_ARGS, WORK_ROW(STATE), row, gate, s);
#if SPLIT
    for (int part = 0; part < args.parts; ++part) sum += scratch[part * args.gates * slices + item];
#endif
#if PEEPHOLES
    if (gate == FORGET || gate == INPUT)
      sum = add_peephole(PASS_ARGS, sum, load(PASS_ARGS, WORK_ROW(CELL), s), gate, s);
#endif
    store(PASS_ARGS, sum, WORK_ROW(gate), s);
  }
}

#if !SIMPLE
INLINE VECTOR gate_input(ARGS, const int batch, const int gate, const int s) {
#if NORMALIZED
  return normalized(PASS_ARGS, WORK_ROW(gate), gate, s);
#else
  return load(PASS_ARGS, WORK_ROW(gate), s);
#endif
}

INLINE void update_cells(ARGS, const int batch) {
  FOR_SLICES(s, args.cells) {
    const VECTOR forget = logistic(PASS_ARGS, gate_input(PASS_ARGS, batch, FORGET, s));
#if COUPLED
    const VECTOR input = ONE - forget;
#else
    const VECTOR input = logistic(PASS_ARGS, gate_input(PASS_ARGS, batch, INPUT, s));
#endif
    const VECTOR cell = next_cell(PASS_ARGS, load(PASS_ARGS, WORK_ROW(CELL), s), forget, input,
                                  gate_input(PASS_ARGS, batch, CANDIDATE, s));
    store(PASS_ARGS, cell, WORK_ROW(CELL), s);
#if PEEPHOLES
    const VECTOR output = load(PASS_ARGS, WORK_ROW(OUTPUT), s);
    store(PASS_ARGS, add_peephole(PASS_ARGS, output, cell, OUTPUT, s), WORK_ROW(OUTPUT), s);
#endif
  }
}
#endif

INLINE void emit(ARGS, const VECTOR state, const int batch, const int row, const int s) {
  store(PASS_ARGS, state, WORK_ROW(STATE), s);
  args.dst.WriteRow(state, row, s);
}

INLINE void finish_cells(ARGS, const int batch, const int row) {
  FOR_SLICES(s, args.cells) {
#if SIMPLE
    const VECTOR hidden = activate(PASS_ARGS, load(PASS_ARGS, WORK_ROW(CANDIDATE), s));
#else
    const VECTOR output = logistic(PASS_ARGS, gate_input(PASS_ARGS, batch, OUTPUT, s));
    const VECTOR hidden = hidden_of(PASS_ARGS, output, load(PASS_ARGS, WORK_ROW(CELL), s));
#endif
#if PROJECTED
    store(PASS_ARGS, hidden, WORK_ROW(HIDDEN), s);
#else
    emit(PASS_ARGS, hidden, batch, row, s);
#endif
  }
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int batch = tile;
  start_sequence(PASS_ARGS, batch);
  barrier(CLK_GLOBAL_MEM_FENCE);
  for (int step = 0; step < args.steps; ++step) {
    const int row = args.first_row + batch * args.batch_step + step * args.time_step;
    sum_gates(PASS_ARGS, batch, row, scratch);
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
#if !SIMPLE
    update_cells(PASS_ARGS, batch);
#endif
#if NORMALIZED
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
    finish_cells(PASS_ARGS, batch, row);
    barrier(CLK_GLOBAL_MEM_FENCE);
#if PROJECTED
    FOR_SLICES(s, args.outputs)
      emit(PASS_ARGS, projection(PASS_ARGS, WORK_ROW(HIDDEN), s), batch, row, s);
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
  }
  FOR_SLICES(s, args.outputs)
    args.new_state.WriteRow(load(PASS_ARGS, WORK_ROW(STATE), s), batch, s);
#if !SIMPLE
  FOR_SLICES(s, args.cells) args.new_cell.WriteRow(load(PASS_ARGS, WORK_ROW(CELL), s), batch, s);
#endif
}
