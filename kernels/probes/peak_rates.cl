// What the device can do at best, for a profile to be read against.

__kernel void copy(__global const float4* src, __global float4* dst) {
  dst[get_global_id(0)] = src[get_global_id(0)];
}

// 128 operations a round, in four independent chains of sixteen lanes.
__kernel void multiply_add(__global float* dst, const float factor, const int rounds) {
  const float16 start = (float16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  float16 a = start + (float)get_global_id(0), b = a * 0.3f, c = a * 0.5f, d = a * 0.7f;
#pragma unroll 4
  for (int round = 0; round < rounds; ++round) {
    a = a * factor + factor;
    b = b * factor + factor;
    c = c * factor + factor;
    d = d * factor + factor;
  }
  const float16 sum = a + b + c + d;
  const float4 quarter = sum.lo.lo + sum.lo.hi + sum.hi.lo + sum.hi.hi;
  dst[get_global_id(0)] = dot(quarter, quarter);
}
