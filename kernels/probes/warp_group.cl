// The probe of Hopper's warp-group product. `io` holds 6 and 7, and io[0] becomes 42. It multiplies
// a matrix of sixes by one of sevens, which lies far up in local memory, over a depth of eight.

#include "nvidia/large_scratch.cl"

__kernel void probe(__global int* io) {
  DECLARE_LARGE_SCRATCH(226 << 10);
  __local float4* sevens = scratch + (224 << 6);
  sevens[get_local_id(0)] = (float4)((float)io[1]);
  const uint six = as_uint((float)io[0]);
  __asm__ volatile("//sm_90a fence.proxy.async.shared::cta;\n" : : : "memory");
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  float d0 = 0.0f, d1 = 0.0f, d2 = 0.0f, d3 = 0.0f;
  __asm__ volatile("//sm_90a wgmma.fence.sync.aligned;\n"
                   "//sm_90a wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 "
                   "{%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1;\n"
                   "//sm_90a wgmma.commit_group.sync.aligned;\n"
                   "//sm_90a wgmma.wait_group.sync.aligned 0;\n"
                   : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3)
                   : "r"(six), "l"(0x4000004000010000UL | (ulong)sevens >> 4) : "memory");
  if (get_local_id(0) == 127) io[0] = (int)(d3 / 8.0f);
}
