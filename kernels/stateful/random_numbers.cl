// Fills the vector dst from a stream: with its words, or with FLOATS that are uniform in [0, 1) or
// NORMAL. A work item computes one slice.

#include "stateful/random_stream.cl"

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int s = tile * GROUP_SIZE + LANE;
  if (s < args.dst.Slices()) {
#if THREEFRY
    const uint4 words = (uint4)(threefry(PASS_ARGS, 2u * s), threefry(PASS_ARGS, 2u * s + 1u));
#else
    const uint4 words = philox(PASS_ARGS, s);
#endif
#if FLOATS
    float4 value = convert_float4(words & 0x7FFFFFu) * 0x1p-23f;
#else
    const int4 value = as_int4(words);
#endif
#if NORMAL
    // Box and Muller's transform.
    const float2 radius = sqrt(-2.0f * log(fmax(value.xz, 1e-7f)));
    const float2 sines = sinpi(2.0f * value.yw), cosines = cospi(2.0f * value.yw);
    value = (float4)(sines.x, cosines.x, sines.y, cosines.y) * radius.xxyy;
#endif
    args.dst.WriteRow(value, 0, s);
  }
}
