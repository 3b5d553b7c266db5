// The start of every program: what expanded selectors call.

#define INLINE static inline __attribute__((always_inline))
// For operands that are never negative: unsigned division is cheaper.
#define DIV(a, b) ((int)((uint)(a) / (uint)(b)))
#define MOD(a, b) ((int)((uint)(a) % (uint)(b)))
#define INSIDE(index, size) ((uint)(index) < (uint)(size))
// NVIDIA's assembler 13.0 gets max(min(a, b), 0) == b wrong on Hopper. So an integer maximum that
// may be compared is xor-ed with a zero that no compiler knows.
#define HIDDEN_ZERO ((int)get_global_offset(0))
// In a chain, a body that has this may run up to it before its inputs are ready. The first time it
// is a barrier, which must come before any access to an activation.
#define AWAIT_INPUTS

#ifdef __IMAGE_SUPPORT__
__constant sampler_t zero_border =
    CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#endif
#ifdef cl_khr_3d_image_writes
#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
#endif

#if COHERENT_READS
#define READABLE const volatile __global
#else
#define READABLE const __global
#endif

#define DEFINE_LANES(T)                                                       \
  INLINE T##4 first_lanes_##T(T##4 v, int count) {                            \
    return (T##4)(count > 0 ? v.x : 0, count > 1 ? v.y : 0,                   \
                  count > 2 ? v.z : 0, count > 3 ? v.w : 0);                  \
  }                                                                           \
  INLINE T lane_##T(T##4 v, int lane) {                                       \
    return lane == 0 ? v.x : lane == 1 ? v.y : lane == 2 ? v.z : v.w;         \
  }
DEFINE_LANES(float)
DEFINE_LANES(int)

// The channels of a slice. A padding lane repeats the last channel, so it is safe to read.
INLINE int4 slice_channels(int s, int channels) {
  return min((int4)(4 * s) + (int4)(0, 1, 2, 3), (int4)(channels - 1));
}

// Elements are stored as S and computed as T.
#define DEFINE_ACCESS(S, T)                                                   \
  INLINE T load1_##S(const __global S* p, int i) {                            \
    return ((READABLE S*)p)[i];                                               \
  }                                                                           \
  INLINE T##4 load4_##S(const __global S* p, int i) {                         \
    const S##4 v = ((READABLE S##4*)p)[i];                                    \
    return (T##4)(v.x, v.y, v.z, v.w);                                        \
  }                                                                           \
  INLINE void store1_##S(T v, __global S* p, int i) { p[i] = (S)v; }          \
  INLINE void store4_##S(T##4 v, __global S* p, int i) {                      \
    ((__global S##4*)p)[i] = (S##4)((S)v.x, (S)v.y, (S)v.z, (S)v.w);          \
  }

// For a row that may end inside a slice: `count` elements are left of it, at least one.
#define DEFINE_PARTIAL_ACCESS(S, T)                                           \
  INLINE T##4 load_lanes_##S(const __global S* p, int i, int count) {         \
    return (T##4)(load1_##S(p, i), count > 1 ? load1_##S(p, i + 1) : 0,       \
                  count > 2 ? load1_##S(p, i + 2) : 0,                        \
                  count > 3 ? load1_##S(p, i + 3) : 0);                       \
  }                                                                           \
  INLINE void store_lanes_##S(T##4 v, __global S* p, int i, int count) {      \
    store1_##S(v.x, p, i);                                                    \
    if (count > 1) store1_##S(v.y, p, i + 1);                                 \
    if (count > 2) store1_##S(v.z, p, i + 2);                                 \
    if (count > 3) store1_##S(v.w, p, i + 3);                                 \
  }

#define DEFINE_TYPE(S, T) DEFINE_ACCESS(S, T) DEFINE_PARTIAL_ACCESS(S, T)
DEFINE_TYPE(float, float)
DEFINE_TYPE(int, int)
DEFINE_TYPE(uint, uint)
DEFINE_TYPE(char, int)
DEFINE_TYPE(uchar, int)
DEFINE_TYPE(short, int)
DEFINE_TYPE(ushort, int)
// A buffer's offset is always passed as 8 bytes. Without 64-bit integers, the low word holds it.
#if !defined(__EMBEDDED_PROFILE__) || defined(cles_khr_int64)
DEFINE_TYPE(long, long)
DEFINE_TYPE(ulong, ulong)
#define ARGS__OFFSET ulong
#define ARGS__BYTES(offset) offset
#else
#define ARGS__OFFSET uint2
#define ARGS__BYTES(offset) offset.x
#endif

// Half is only stored, so no device needs cl_khr_fp16.
INLINE uint2 load_half_bits(const __global half* p, int i) { return ((READABLE uint2*)p)[i]; }
INLINE uint4 load_half_bits_pair(const __global half* p, int i) {
  return *(READABLE uint4*)((READABLE uint2*)p + i);
}
#if PTX
INLINE float2 unpack_half2(uint bits) {
  float low, high;
  __asm__("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
          : "=f"(low), "=f"(high) : "r"(bits));
  return (float2)(low, high);
}
INLINE uint pack_half2(float2 v) {
  uint bits;
  __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(v.y), "f"(v.x));
  return bits;
}
INLINE uint2 pack_half4(float4 v) { return (uint2)(pack_half2(v.xy), pack_half2(v.zw)); }
INLINE float4 load4_half(const __global half* p, int i) {
  const uint2 bits = load_half_bits(p, i);
  return (float4)(unpack_half2(bits.x), unpack_half2(bits.y));
}
INLINE void store4_half(float4 v, __global half* p, int i) {
  ((__global uint2*)p)[i] = pack_half4(v);
}
#else
// It rounds by arithmetic: across a barrier, PoCL takes what vstore_half has written to private
// memory for the same in all work items.
INLINE uint2 pack_half4(float4 v) {
  const uint4 bits = as_uint4(fabs(v));
  const uint4 normal = (bits - 0x38000000u + 0xfffu + (bits >> 13 & 1u)) >> 13;
  const uint4 subnormal = as_uint4(fabs(v) + 0.5f) - 0x3f000000u;
  const uint4 beyond = bits > 0x7f800000u ? (uint4)(0x7e00) : (uint4)(0x7c00);
  const uint4 magnitude = bits >= 0x47800000u ? beyond : bits < 0x38800000u ? subnormal : normal;
  const uint4 halves = magnitude | (as_uint4(v) >> 16 & 0x8000u);
  return halves.xz | halves.yw << 16;
}
INLINE float4 load4_half(const __global half* p, int i) {
#if COHERENT_READS
  const ushort4 bits = ((READABLE ushort4*)p)[i];
  return vloada_half4(0, (const half*)&bits);
#else
  return vloada_half4(i, p);
#endif
}
INLINE void store4_half(float4 v, __global half* p, int i) { vstorea_half4_rte(v, i, p); }
#endif
INLINE float load1_half(const __global half* p, int i) {
#if COHERENT_READS
  const ushort bits = ((READABLE ushort*)p)[i];
  return vload_half(0, (const half*)&bits);
#else
  return vload_half(i, p);
#endif
}
INLINE void store1_half(float v, __global half* p, int i) { vstore_half_rte(v, i, p); }
DEFINE_PARTIAL_ACCESS(half, float)

#if PTX
INLINE float4 round_to_half(float4 v) {
  ushort4 bits;
  vstorea_half4_rte(v, 0, (half*)&bits);
  return vloada_half4(0, (const half*)&bits);
}
#else
// It rounds by arithmetic: through private memory, Rusticl 26 leaves the fourth lane unrounded.
INLINE float4 round_to_half(float4 v) {
  const uint4 bits = as_uint4(fabs(v));
  const uint4 normal = (bits + 0xfffu + (bits >> 13 & 1u)) & ~0x1fffu;
  const uint4 steps = as_uint4(fabs(v) + 0.5f) - 0x3f000000u;
  const uint4 subnormal = as_uint4(convert_float4(steps) * 0x1p-24f);
  const uint4 beyond = max(bits, (uint4)(0x7f800000u));  // A NaN stays one.
  const uint4 magnitude = bits >= 0x477ff000u ? beyond : bits < 0x38800000u ? subnormal : normal;
  return as_float4(magnitude | (as_uint4(v) & 0x80000000u));
}
#endif

// Both are within 2 ulp. They may take numbers below FLT_MIN for zero, which saves most of the
// instructions.
#if PTX
#define DEFINE_APPROXIMATION(name, instruction)                                          \
  INLINE float name##_one(float v) {                                                     \
    __asm__(instruction ".approx.ftz.f32 %0, %0;" : "+f"(v));                            \
    return v;                                                                            \
  }                                                                                      \
  INLINE float4 name(const float4 v) {                                                   \
    return (float4)(name##_one(v.x), name##_one(v.y), name##_one(v.z), name##_one(v.w)); \
  }
DEFINE_APPROXIMATION(normal_exp2, "ex2")
DEFINE_APPROXIMATION(normal_reciprocal, "rcp")
#else
#define normal_exp2(v) exp2(v)
#define normal_reciprocal(v) (1.0f / (v))
#endif

// These put 16 bytes into local memory, or zeros unless `exists`. The source must be valid anyway.
INLINE void store_or_zero(__local uint4* to, const uint4 words, const bool exists) {
  *to = exists ? words : (uint4)(0);
}
// On NVIDIA the copy goes on in the background, until AWAIT_COPIES of matmul/panels.cl.
INLINE void start_copy(__local uint4* to, const __global void* from, const bool exists) {
#if PTX
  __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   : : "r"((uint)(size_t)to), "l"(from), "r"(exists ? 16 : 0));
#else
  store_or_zero(to, *(READABLE uint4*)from, exists);
#endif
}

// Unlike fmax and fmin, these keep a NaN.
#if PTX
#define DEFINE_BOUND(name, instruction, comparison)                                     \
  INLINE float name##_one(float v, const float limit) {                                 \
    __asm__(instruction ".NaN.f32 %0, %0, %1;" : "+f"(v) : "f"(limit));                 \
    return v;                                                                           \
  }                                                                                     \
  INLINE float4 name(const float4 v, const float limit) {                               \
    return (float4)(name##_one(v.x, limit), name##_one(v.y, limit),                     \
                    name##_one(v.z, limit), name##_one(v.w, limit));                    \
  }
#else
#define DEFINE_BOUND(name, instruction, comparison)       \
  INLINE float4 name(const float4 v, const float limit) { \
    return v comparison limit ? (float4)(limit) : v;      \
  }
#endif
DEFINE_BOUND(at_least, "max", <)
DEFINE_BOUND(at_most, "min", >)
