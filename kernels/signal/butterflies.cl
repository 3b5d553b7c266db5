// Fourier transforms of 2^`bits` points, in place in local memory. Scratch holds `span` points, as
// consecutive transforms. A point is a float8 with the real parts of four independent lanes, and
// then their imaginary parts.
//
// Entry q + k of `twiddles`, for k < q, has the roots of unity exp(-2 pi i k / 4q) and its square.

// Folding the upper bits into the lowest three spreads every stride over the memory's banks.
#define SLOT(index) ((index) ^ (((index) >> 3 ^ (index) >> 6) & 7))

INLINE float8 point_at(ARGS, const __local float4* scratch, const int index) {
  return (float8)(scratch[SLOT(index)], scratch[args.span + SLOT(index)]);
}

INLINE void set_point(ARGS, __local float4* scratch, const int index, const float8 point) {
  scratch[SLOT(index)] = point.lo;
  scratch[args.span + SLOT(index)] = point.hi;
}

// Store input number `index` of a transform where the butterflies need it: at its reversed bits.
INLINE void set_input(ARGS, __local float4* scratch, const int transform, int index,
                      const float8 point) {
  index = (index & 0x5555) << 1 | (index >> 1 & 0x5555);
  index = (index & 0x3333) << 2 | (index >> 2 & 0x3333);
  index = (index & 0x0f0f) << 4 | (index >> 4 & 0x0f0f);
  index = (index & 0x00ff) << 8 | index >> 8;
  set_point(PASS_ARGS, scratch, transform << args.bits | index >> (16 - args.bits), point);
}

INLINE float8 times(ARGS, const float8 point, const float4 real, const float4 imaginary) {
  return (float8)(point.lo * real - point.hi * imaginary, point.lo * imaginary + point.hi * real);
}

// Transform the inputs. It begins and ends with a barrier.
INLINE void run_butterflies(ARGS, __local float4* scratch) {
  barrier(CLK_LOCAL_MEM_FENCE);
  const int odd = args.bits & 1;
  for (int first = 2 * LANE; first < odd * args.span; first += 2 * GROUP_SIZE) {
    const float8 a = point_at(PASS_ARGS, scratch, first);
    const float8 b = point_at(PASS_ARGS, scratch, first + 1);
    set_point(PASS_ARGS, scratch, first, a + b);
    set_point(PASS_ARGS, scratch, first + 1, a - b);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  // Each step joins four transforms of q points.
  for (int q = 1 + odd; q < 1 << args.bits; q *= 4) {
    for (int butterfly = LANE; 4 * butterfly < args.span; butterfly += GROUP_SIZE) {
      const int k = butterfly & (q - 1), first = 4 * butterfly - 3 * k;
      const float4 w = args.twiddles.Read(q + k);
      const float8 a = point_at(PASS_ARGS, scratch, first);
      const float8 b = times(PASS_ARGS, point_at(PASS_ARGS, scratch, first + q), w.zzzz, w.wwww);
      const float8 c = point_at(PASS_ARGS, scratch, first + 2 * q);
      const float8 d =
          times(PASS_ARGS, point_at(PASS_ARGS, scratch, first + 3 * q), w.zzzz, w.wwww);
      const float8 even = times(PASS_ARGS, c + d, w.xxxx, w.yyyy);
      const float8 uneven = times(PASS_ARGS, c - d, w.yyyy, -w.xxxx);
      set_point(PASS_ARGS, scratch, first, (a + b) + even);
      set_point(PASS_ARGS, scratch, first + q, (a - b) + uneven);
      set_point(PASS_ARGS, scratch, first + 2 * q, (a + b) - even);
      set_point(PASS_ARGS, scratch, first + 3 * q, (a - b) - uneven);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}

// A complex64 is 64 bits, with the real part in the low half.
INLINE ulong4 complex_bits(ARGS, const float8 point) {
  return convert_ulong4(as_uint4(point.hi)) << 32 | convert_ulong4(as_uint4(point.lo));
}
