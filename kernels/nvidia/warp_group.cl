// Hopper's panel unit: wgmma, which multiplies in the background. matmul/panels.cl describes the
// functions, and driver/hopper.py the marks. The generator defines the _SHAPE, _SUMS and _OPERANDS
// of PANEL and FRAGMENT, since an instruction names each register of its sums.

INLINE void publish_panels(ARGS) {
  __asm__ volatile("//sm_90a fence.proxy.async.shared::cta;\n" : : : "memory");
}
INLINE void begin_products(ARGS) { __asm__ volatile("//sm_90a wgmma.fence.sync.aligned;\n"); }
INLINE void end_products(ARGS) { __asm__ volatile("//sm_90a wgmma.commit_group.sync.aligned;\n"); }
#define AWAIT_PRODUCTS(pending) \
  __asm__ volatile("//sm_90a wgmma.wait_group.sync.aligned %0;\n" : : "n"(pending) : "memory")
#define SETTLE(name, sums) __asm__ volatile("" : name##_OPERANDS((sums)))

// A descriptor holds, in chunks: the start, the distance to further columns that lie across, and
// the distance between groups of eight lines. Bit 62 selects the permutation of 128-byte lines.
INLINE ulong describe_panel(ARGS, const __local uint4* panel, const int chunk, const bool across) {
  const uint start = ((uint)(size_t)panel >> 4) + chunk + ((across ? ACROSS_STRIDE : 1) << 16);
  return as_ulong((uint2)(start, 1 << 30 | 8 * LINE_CHUNKS));
}

#define WGMMA(name, types, operands)                                                   \
  "{ .reg .pred adds; setp.ne.b32 adds, %[adds], 0;\n"                                 \
  "//sm_90a wgmma.mma_async.sync.aligned." name##_SHAPE types " " name##_SUMS ", " operands ";\n}"
#define FROM_REGISTERS "{%[a0], %[a1], %[a2], %[a3]}, %[b], adds, 1, 1"
#define REGISTERS_OF(a) [a0] "r"((a).x), [a1] "r"((a).y), [a2] "r"((a).z), [a3] "r"((a).w)

#if HALF_PRODUCTS
INLINE void multiply_panels(ARGS, float* sums, const __local uint4* rows,
                            const __local uint4* columns, const int chunks, const bool overwrite,
                            __local float4* scratch) {
  FOR(k, LINE_CHUNKS / 2) FOR(r, ROW_BLOCKS) {
    if (2 * k >= chunks) continue;
    const ulong a = describe_panel(PASS_ARGS, rows, 64 * r * LINE_CHUNKS + 2 * k, false);
    const ulong b =
        describe_panel(PASS_ARGS, columns, ACROSS ? 16 * k * LINE_CHUNKS : 2 * k, ACROSS);
    __asm__ volatile(
        WGMMA(PANEL, "k16.f32.f16.f16", "%[a], %[b], adds, 1, 1, 0, %[across]")
        : PANEL_OPERANDS((sums + r * COLUMNS / 2))
        : [a] "l"(a), [b] "l"(b), [adds] "r"((int)(k || !overwrite)), [across] "n"(ACROSS));
  }
}
#else
// As in matrix_unit.cl, three tf32 products stand for one of floats. The unit truncates the columns
// that it reads, so only the rest that this leaves needs a panel of its own.
INLINE void prepare_columns(ARGS, const __local uint4* chunk, __local uint4* rest) {
  const uint4 bits = *chunk;
  *rest = as_uint4(leading_part(PASS_ARGS, as_float4(bits) - as_float4(bits & 0xffffe000u)));
}

INLINE void multiply_tf32(ARGS, float* sums, const float4 rows, const __local uint4* columns,
                          const int k, const int adds) {
  const uint4 a = as_uint4(rows);
  const ulong b = describe_panel(PASS_ARGS, columns, 2 * k, false);
  __asm__ volatile(WGMMA(PANEL, "k8.f32.tf32.tf32", FROM_REGISTERS)
                   : PANEL_OPERANDS(sums) : REGISTERS_OF(a), [b] "l"(b), [adds] "r"(adds));
}

// Start one line's product, which overwrites the sums. The unit truncates as it adds, so the small
// terms come first.
INLINE void multiply_split_panels(ARGS, float* sums, const __local uint4* rows,
                                  const __local uint4* columns, const __local uint4* rests) {
  float4 high[LINE_CHUNKS / 2], low[LINE_CHUNKS / 2];
  FOR(k, LINE_CHUNKS / 2) {
    const float4 whole = as_float4(read_fragment(PASS_ARGS, rows, WARP_ROW, 2 * k, false));
    high[k] = leading_part(PASS_ARGS, whole);
    low[k] = whole - high[k];
  }
  begin_products(PASS_ARGS);
  FOR(k, LINE_CHUNKS / 2) multiply_tf32(PASS_ARGS, sums, low[k], columns, k, k > 0);
  FOR(k, LINE_CHUNKS / 2) multiply_tf32(PASS_ARGS, sums, high[k], rests, k, true);
  FOR(k, LINE_CHUNKS / 2) multiply_tf32(PASS_ARGS, sums, high[k], columns, k, true);
  end_products(PASS_ARGS);
}
#endif

#if VALUE_COLUMNS
INLINE void multiply_fragment(ARGS, float* sums, const uint4 fragment, const __local uint4* columns,
                              __local float4* scratch) {
  const ulong b = describe_panel(PASS_ARGS, columns, 0, true);
  __asm__ volatile(WGMMA(FRAGMENT, "k16.f32.f16.f16", FROM_REGISTERS ", 1")
                   : FRAGMENT_OPERANDS(sums) : REGISTERS_OF(fragment), [b] "l"(b), [adds] "r"(1));
}
#endif
