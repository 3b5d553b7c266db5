// The tile multiply by dot products of four bytes. The input is one word, and weights[i] has the
// bytes of output channel i. The sums are exact, and wrap.
//
// Not every GPU mixes signed and unsigned bytes, so for an UNSIGNED_INPUT the weights and their
// zero point are raised by 128. With WEIGHTS_OFFSET, one more product subtracts that zero point.

#if UNSIGNED_INPUT
#define BY_SIGN(if_signed, if_unsigned) if_unsigned
#else
#define BY_SIGN(if_signed, if_unsigned) if_signed
#endif
#define AS_BYTES(word) BY_SIGN(as_char4, as_uchar4)(word)

INLINE uint add_dot_product(ARGS, const uint a, const uint b, uint sum) {
#if PTX
  __asm__(BY_SIGN("dp4a.s32.s32", "dp4a.u32.u32") " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#elif defined(__opencl_c_integer_dot_product_input_4x8bit)
  return sum + (uint)dot(AS_BYTES(a), AS_BYTES(b));
#elif defined(cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
  return sum + (uint)arm_dot(AS_BYTES(a), AS_BYTES(b));
#elif defined(__GFX11__) || defined(__GFX12__)
  return BY_SIGN(__builtin_amdgcn_sudot4(true, a, true, b, sum, false),
                 __builtin_amdgcn_udot4(a, b, sum, false));
#elif defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || \
    (defined(__GFX10__) && !defined(__gfx1010__) && !defined(__gfx1013__))
  return BY_SIGN(__builtin_amdgcn_sdot4, __builtin_amdgcn_udot4)(a, b, sum, false);
#else  // Any other device can at least test these kernels.
#define PLAIN_DOT_PRODUCTS 1
  const int4 products = convert_int4(AS_BYTES(a)) * convert_int4(AS_BYTES(b));
  return sum + (uint)(products.x + products.y + products.z + products.w);
#endif
}

INLINE int4 multiply_bytes(ARGS, const int4 any_sum, const uint input, const uint* weights) {
  const uint raise = BY_SIGN(0, 0x80808080u);
  uint4 sum = as_uint4(any_sum);
#if WEIGHTS_OFFSET
  const uint zero_points = (uint)(args.weights_zero_point & 0xff) * 0x01010101u ^ raise;
  sum -= add_dot_product(PASS_ARGS, input, zero_points, 0);
#endif
  return as_int4((uint4)(add_dot_product(PASS_ARGS, input, weights[0] ^ raise, sum.x),
                         add_dot_product(PASS_ARGS, input, weights[1] ^ raise, sum.y),
                         add_dot_product(PASS_ARGS, input, weights[2] ^ raise, sum.z),
                         add_dot_product(PASS_ARGS, input, weights[3] ^ raise, sum.w)));
}
