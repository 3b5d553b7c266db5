// The Fourier transform of each real row, which is cut or zero-padded to `length` samples. A work
// group transforms whole rows in local memory.
//
// Two neighbouring slices are one complex point of four lanes, so a row takes a transform of only
// length / 8 points. Bin k of the row is then a weighted sum of the lanes of point k, and of the
// conjugate of point -k. `weights` is [bin of a slice][point k, point -k][real, imaginary][slice].

#include "signal/butterflies.cl"

INLINE float4 samples(ARGS, const int row, const int s) {
  const int left = min(args.length, args.src.Channels()) - 4 * s;
  if (left <= 0 || row >= args.src.Rows()) return (float4)(0.0f);
  return first_lanes_float(args.src.ReadRow(row, s), left);
}

INLINE float2 bin(ARGS, const __local float4* scratch, const int line, const int s, const int i) {
  const int k = 4 * s + i, last = (1 << args.bits) - 1, slices = args.dst.Slices();
  const int at = 4 * i * slices + s;
  const float8 own = point_at(PASS_ARGS, scratch, line << args.bits | (k & last));
  const float8 mirrored = point_at(PASS_ARGS, scratch, line << args.bits | (-k & last));
  const float8 terms =
      times(PASS_ARGS, own, args.weights.Read(at), args.weights.Read(at + slices)) +
      times(PASS_ARGS, (float8)(mirrored.lo, -mirrored.hi), args.weights.Read(at + 2 * slices),
            args.weights.Read(at + 3 * slices));
  const float4 pairs = terms.even + terms.odd;
  return pairs.even + pairs.odd;
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int lines = args.span >> args.bits, first_row = tile * lines;
  for (int point = LANE; point < args.span; point += GROUP_SIZE) {
    const int line = point >> args.bits, index = point - (line << args.bits);
    const float4 real = samples(PASS_ARGS, first_row + line, 2 * index);
    const float4 imaginary = samples(PASS_ARGS, first_row + line, 2 * index + 1);
    set_input(PASS_ARGS, scratch, line, index, (float8)(real, imaginary));
  }
  run_butterflies(PASS_ARGS, scratch);
  const int items = min(lines, args.dst.Rows() - first_row) * args.dst.Slices();
  for (int item = LANE; item < items; item += GROUP_SIZE) {
    const int line = DIV(item, args.dst.Slices()), s = MOD(item, args.dst.Slices());
    const float8 bins =
        (float8)(bin(PASS_ARGS, scratch, line, s, 0), bin(PASS_ARGS, scratch, line, s, 1),
                 bin(PASS_ARGS, scratch, line, s, 2), bin(PASS_ARGS, scratch, line, s, 3));
    args.dst.WriteRow(complex_bits(PASS_ARGS, (float8)(bins.even, bins.odd)), first_row + line, s);
  }
}
