// A matrix unit of any layout, made of local memory and barriers. It is far slower than no unit at
// all: it lets a device without one run the indexing of the kernels that use one. Every work item
// of a group must make the same calls.

#if INTEGERS
#define LANE_OF lane_int

INLINE uint pack_bytes(ARGS, const int4 v) { return as_uint(convert_char4(v)); }

INLINE int fragment_weight(ARGS, const uint* fragment, const int e) {
  return (int)(fragment[e / 4] << (24 - 8 * (e % 4))) >> 24;
}
#else
#define LANE_OF lane_float

INLINE float4 unpack_half4(ARGS, const uint2 words) {
  const ushort4 bits = as_ushort4(words);
  return vloada_half4(0, (const half*)&bits);
}

INLINE float fragment_weight(ARGS, const uint* fragment, const int e) {
#if HALF_WEIGHTS
  return lane_float(unpack_half4(PASS_ARGS, (uint2)(fragment[e / 2])), e % 2);
#else
  return as_float(fragment[e]);
#endif
}
#endif

INLINE void multiply_tile(ARGS, const UNIT_INPUT* inputs, const uint* fragment,
                          args.dst::type* sums, __local float4* scratch) {
  __local args.dst::type* a = (__local args.dst::type*)scratch + 128 * SUB_GROUP;  // [16][4]
  __local args.dst::type* b = a + 64;                                              // [16][4]
  // If several lanes hold the same element, only the first one stores it.
  if (!(UNIT_LANE & INPUT_COPY_LANES)) {
    for (int n = 0; n < LANE_ROWS * LANE_INPUTS; ++n) {
#if HALF_PRODUCTS
      a[4 * OWN_ROW(n / LANE_INPUTS) + OWN_INPUT(n % LANE_INPUTS)] =
          unpack_half4(PASS_ARGS, inputs[n]);
#else
      a[4 * OWN_ROW(n / LANE_INPUTS) + OWN_INPUT(n % LANE_INPUTS)] = inputs[n];
#endif
    }
  }
  if (!(UNIT_LANE & WEIGHT_COPY_LANES)) {
    for (int e = 0; e < LANE_WEIGHTS; ++e) {
      const int input = LANE_WEIGHT_INPUT(UNIT_LANE) + ELEMENT_WEIGHT_INPUT(e);
      const int output = LANE_WEIGHT_OUTPUT(UNIT_LANE) + ELEMENT_WEIGHT_OUTPUT(e);
      ((__local args.dst::scalar_type*)b)[16 * input + output] =
          fragment_weight(PASS_ARGS, fragment, e);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
  for (int c = 0; c < 16; ++c) {
    for (int n = 0; n < LANE_ROWS * LANE_RESULTS; ++n) {
      sums[n] += LANE_OF(a[4 * OWN_ROW(n / LANE_RESULTS) + c / 4], c % 4) *
                 b[4 * c + OWN_RESULT(n % LANE_RESULTS)];
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE float exchange_lanes(ARGS, const float value, const int mask, __local float4* scratch) {
  __local float* values = (__local float*)scratch;
  values[LANE] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  const float other = values[LANE ^ mask];
  barrier(CLK_LOCAL_MEM_FENCE);
  return other;
}
