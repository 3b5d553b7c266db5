// Copies a box between two row-major arrays of different sizes, to pad or crop a tensor. Each
// vector has an entry for each of `rank` axes, the innermost first. A work item copies one unit,
// which is four bytes with `in_words` and otherwise one.

__kernel void copy_box(const __global uchar* src, __global uchar* dst, const int16 box,
                       const int16 src_sizes, const int16 dst_sizes, const int rank,
                       const int in_words) {
  int16 sizes = box, reads = src_sizes, writes = dst_sizes;
  size_t rest = get_global_id(0), from = 0, to = 0, from_step = 1, to_step = 1;
  for (int axis = 0; axis < rank; ++axis) {
    const size_t coordinate = rest % sizes.s0;
    rest /= sizes.s0;
    from += coordinate * from_step;
    to += coordinate * to_step;
    from_step *= reads.s0;
    to_step *= writes.s0;
    sizes = sizes.s123456789abcdef0;
    reads = reads.s123456789abcdef0;
    writes = writes.s123456789abcdef0;
  }
  if (rest) return;
  if (in_words) ((__global uint*)dst)[to] = ((const __global uint*)src)[from];
  else dst[to] = src[from];
}
