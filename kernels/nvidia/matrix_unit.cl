// NVIDIA's matrix unit, from Ampere on. An instruction adds a (16 x depth) * b (depth x 8) to a sum
// of 16 x 8, of which lane 4g + t holds rows g and g + 8 at columns 2t and 2t + 1, in .xy and .zw.
// Two such sums make a tile. The record orders the weights so that the lane ends up with slice t.
//
// In float32, each operand is split into two tf32 parts, and three products stand for one (two if
// the weights are halves, which tf32 holds exactly). The unit truncates as it adds, so each step
// starts from zero and joins the total by an ordinary addition.

// Depth 16, from pairs of halves.
INLINE float4 mma_half(ARGS, const uint4 a, const uint2 b, const float4 sum) {
  float x = sum.x, y = sum.y, z = sum.z, w = sum.w;
  __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                   "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
                   : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return (float4)(x, y, z, w);
}

// Depth 8, from the upper 19 bits of floats.
INLINE float4 mma_tf32(ARGS, const float4 a, const float2 b, const float4 sum) {
  float x = sum.x, y = sum.y, z = sum.z, w = sum.w;
  __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                   "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
                   : "r"(as_uint(a.x)), "r"(as_uint(a.y)), "r"(as_uint(a.z)), "r"(as_uint(a.w)),
                     "r"(as_uint(b.x)), "r"(as_uint(b.y)));
  return (float4)(x, y, z, w);
}

// The nearest tf32. What is left of the float goes into a product of its own.
INLINE float4 leading_part(ARGS, const float4 v) {
  return as_float4((as_uint4(v) + 0x1000u) & 0xffffe000u);
}

#if INTEGERS
// The low bytes of a slice.
INLINE uint pack_bytes(ARGS, const int4 v) {
  uint bytes;
  __asm__("{ .reg .b32 l, h; prmt.b32 l, %1, %2, 0x40; prmt.b32 h, %3, %4, 0x40; "
          "prmt.b32 %0, l, h, 0x5410; }"
          : "=r"(bytes) : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
  return bytes;
}

// Depth 16, from fours of bytes. Those of b are signed. The sum wraps.
INLINE int4 mma_bytes(ARGS, const uint2 a, const uint b, const int4 sum) {
  int x = sum.x, y = sum.y, z = sum.z, w = sum.w;
  __asm__ volatile(
#if UNSIGNED_INPUT
      "mma.sync.aligned.m16n8k16.row.col.s32.u8.s8.s32 "
#else
      "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
#endif
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(x), "+r"(y), "+r"(z), "+r"(w)
      : "r"(a.x), "r"(a.y), "r"(b));
  return (int4)(x, y, z, w);
}
#endif

// Adds eight columns of one step, for the rows `upper` and `lower`.
INLINE args.dst::type multiply_columns(ARGS, const UNIT_INPUT upper, const UNIT_INPUT lower,
                                       const uint* weights, const args.dst::type sum) {
#if INTEGERS
  const uint2 a = (uint2)(pack_bytes(PASS_ARGS, upper), pack_bytes(PASS_ARGS, lower));
  return mma_bytes(PASS_ARGS, a, weights[0], sum);
#elif HALF_PRODUCTS
  const uint4 a = (uint4)(upper.x, lower.x, upper.y, lower.y);
  return mma_half(PASS_ARGS, a, (uint2)(weights[0], weights[1]), sum);
#else
  const float4 a0 = (float4)(upper.x, lower.x, upper.y, lower.y);
  const float4 a1 = (float4)(upper.z, lower.z, upper.w, lower.w);
  const float4 high0 = leading_part(PASS_ARGS, a0), high1 = leading_part(PASS_ARGS, a1);
  float4 product = (float4)(0.0f);
#if HALF_WEIGHTS
  const float4 b = (float4)(unpack_half2(weights[0]), unpack_half2(weights[1]));
#else
  const float4 whole = as_float4((uint4)(weights[0], weights[1], weights[2], weights[3]));
  const float4 b = leading_part(PASS_ARGS, whole), b_rest = whole - b;
  product = mma_tf32(PASS_ARGS, high0, b_rest.xy, product);
  product = mma_tf32(PASS_ARGS, high1, b_rest.zw, product);
#endif
  product = mma_tf32(PASS_ARGS, a0 - high0, b.xy, product);
  product = mma_tf32(PASS_ARGS, a1 - high1, b.zw, product);
  product = mma_tf32(PASS_ARGS, high0, b.xy, product);
  product = mma_tf32(PASS_ARGS, high1, b.zw, product);
  return sum + product;
#endif
}

INLINE void multiply_tile(ARGS, const UNIT_INPUT* inputs, const uint* fragment,
                          args.dst::type* sums, __local float4* scratch) {
  const args.dst::type left = multiply_columns(PASS_ARGS, inputs[0], inputs[1], fragment,
                                               (args.dst::type)(sums[0].xy, sums[1].xy));
  const args.dst::type right =
      multiply_columns(PASS_ARGS, inputs[0], inputs[1], fragment + FRAGMENT_WORDS / 2,
                       (args.dst::type)(sums[0].zw, sums[1].zw));
  sums[0] = (args.dst::type)(left.xy, right.xy);
  sums[1] = (args.dst::type)(left.zw, right.zw);
}

INLINE float exchange_lanes(ARGS, const float value, const int mask, __local float4* scratch) {
  float other;
  __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(mask));
  return other;
}
