// Capability probes. `io` holds 6 and 7; where the capability works, io[0] becomes 42.

#ifdef PROBE_HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
__kernel void probe(__global int* io) { io[0] = (int)((half)(float)io[0] * (half)(float)io[1]); }
#endif

#ifdef PROBE_INT64
__kernel void probe(__global int* io) { io[0] = (int)((((long)io[0] << 40) * io[1]) >> 40); }
#endif

#ifdef PROBE_IMAGE_3D_WRITES
#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
__kernel void write_volume(__write_only image3d_t volume) {
  write_imagef(volume, (int4)(0), (float4)(0.0f));
}
__kernel void probe(__global int* io) { io[0] *= io[1]; }
#endif

#ifdef PROBE_IMAGE_COPY
// Unlike the others, this one is checked by what arrives in dst.
__kernel void probe(__read_only image2d_t src, __write_only image2d_t dst) {
  const sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
  const int2 at = (int2)(get_global_id(0), 0);
  WRITE_IMAGE(dst, at, READ_IMAGE(src, nearest, at));
}
#endif

#ifdef PROBE_PTX
// One warp multiplies a matrix of sixes by one of sevens, over a depth of eight.
__kernel void probe(__global int* io) {
  int six;
  __asm__ volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(six) : "l"(io) : "memory");
  const uint a = as_uint((float)six), b = as_uint((float)io[1]);
  float d0 = 0.0f, d1 = 0.0f, d2 = 0.0f, d3 = 0.0f;
  __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                   "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%5, %5}, {%0, %1, %2, %3};"
                   : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3) : "r"(a), "r"(b));
  barrier(CLK_GLOBAL_MEM_FENCE);
  if (get_local_id(0) == 0) io[0] = (int)(d0 / 8.0f);
}
#endif
