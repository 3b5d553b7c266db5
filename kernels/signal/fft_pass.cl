// One pass of a Stockham FFT of `length` points, a power of two. It combines `radix` transforms of
// `done` points into one.
//
// The axis has a stride of `inner`. src has `count` elements along it, cut or zero-padded to
// `length`, and is REAL or complex. dst gets the first `kept` bins. A complex number is 64 bits,
// with the real part in the low half.

INLINE ulong element(ARGS, const int index) {
  const int place = DIV(index, args.inner), bin = MOD(place, args.kept);
  const int first = DIV(place, args.kept) * args.count * args.inner + MOD(index, args.inner);
  const int period = args.done * args.radix;
  const int base = DIV(bin, period) * args.done + MOD(bin, args.done);
  float2 sum = (float2)(0.0f);
  for (int term = 0; term < args.radix; ++term) {
    const int at = base + term * DIV(args.length, args.radix);
    if (at < args.count) {
#if REAL
      const float2 value = (float2)(args.src.ReadFlat(first + at * args.inner), 0.0f);
#else
      const ulong bits = args.src.ReadFlat(first + at * args.inner);
      const float2 value = (float2)(as_float((uint)bits), as_float((uint)(bits >> 32)));
#endif
      const float angle = (float)((uint)term * (uint)bin & (uint)(period - 1)) * args.angle_step;
      sum += value * cospi(angle) + (float2)(value.y, -value.x) * sinpi(angle);
    }
  }
  return (ulong)as_uint(sum.y) << 32 | as_uint(sum.x);
}

#include "lib/by_element.cl"
