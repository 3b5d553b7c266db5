// A row of these launches gives the right answer only if each one waits for the one before.
__kernel void probe(const __global uint* src, __global uint* dst, const uint addend) {
  dst[get_global_id(0)] = 3u * src[get_global_size(0) - 1 - get_global_id(0)] + addend;
}
