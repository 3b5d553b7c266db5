// NVIDIA's warp-wide matrix products: sum (16 x 8) += a (16 x depth) * b (depth x 8).
// Lane 4g + t holds rows g and g + 8 of `sum`, at columns 2t and 2t + 1, in .xy and .zw.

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
