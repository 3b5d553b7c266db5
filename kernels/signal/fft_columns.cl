// One pass of a Stockham FFT down the columns of complex matrices. It joins 2^`bits` transforms of
// `done` points into one, in local memory, so a short column takes only one pass.
//
// src has `count` rows, which are cut or zero-padded to `stride` << `bits`. dst gets the first
// `kept` rows. A *line* is one transform of a slice of columns.
//
// With ROTATE, the inputs are first multiplied by roots of unity: those of the pass, or with
// BY_COLUMN that of row times column. Root e is the product of entries e mod `fine` and
// `fine` + e / `fine` of `roots`.

#include "signal/butterflies.cl"

#if ROTATE
INLINE float2 root(ARGS, const int exponent) {
  const float2 a = args.roots.Read(MOD(exponent, args.fine)).xy;
  const float2 b = args.roots.Read(args.fine + DIV(exponent, args.fine)).xy;
  return (float2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}
#endif

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  // Neighbouring work items take neighbouring lines, which are neighbours in memory.
  const int lines = args.span >> args.bits;
#define LOCATE(point)                                                                   \
  const int line = (point) & (lines - 1), index = DIV(point, lines);                    \
  const int s = MOD(tile * lines + line, args.dst.Slices());                            \
  const int place = DIV(tile * lines + line, args.dst.Slices());                        \
  const int matrix = DIV(place, args.stride), offset = place & (args.stride - 1);       \
  const int phase = offset & (args.done - 1)

  for (int point = LANE; point < args.span; point += GROUP_SIZE) {
    LOCATE(point);
    const int row = offset + index * args.stride;
    float8 value = (float8)(0.0f);
    if (matrix < args.matrices && row < args.count) {
      const ulong4 bits = args.src.ReadRow(matrix * args.count + row, s);
      value = (float8)(as_float4(convert_uint4(bits)), as_float4(convert_uint4(bits >> 32)));
#if ROTATE
#if BY_COLUMN
      const int4 exponents = row * slice_channels(s, args.src.Channels());
#else
      const int4 exponents = (int4)(index * phase);
#endif
      const float8 turns = (float8)(root(PASS_ARGS, exponents.x), root(PASS_ARGS, exponents.y),
                                    root(PASS_ARGS, exponents.z), root(PASS_ARGS, exponents.w));
      value = times(PASS_ARGS, value, turns.even, turns.odd);
#endif
    }
    set_input(PASS_ARGS, scratch, line, index, value);
  }
  run_butterflies(PASS_ARGS, scratch);
  for (int point = LANE; point < args.span; point += GROUP_SIZE) {
    LOCATE(point);
    const int row = ((offset - phase) << args.bits) + index * args.done + phase;
    if (matrix < args.matrices && row < args.kept) {
      const float8 value = point_at(PASS_ARGS, scratch, line << args.bits | index);
      args.dst.WriteRow(complex_bits(PASS_ARGS, value), matrix * args.kept + row, s);
    }
  }
}
