// Turns on half arithmetic where the compiler has it. NVIDIA's has, without listing the extension,
// but lacks its built-in functions. So only operators and casts of scalars are used.

#if defined(cl_khr_fp16) || defined(__NV_CL_C_VERSION)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define NATIVE_HALF 1

INLINE uint2 narrow_natively(ARGS, const float4 v) {
  union { half4 halves; uint2 words; } slice;
  slice.halves = (half4)((half)v.x, (half)v.y, (half)v.z, (half)v.w);
  return slice.words;
}
#define pack_half4(v) narrow_natively(PASS_ARGS, v)
#endif
