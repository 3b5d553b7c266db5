// What the emulations of vendors' instructions share. Lanes publish their registers in local
// memory, so every work item of a group must make the same calls.

// Register `number` of a lane of this sub-group. Each lane has eight.
#define REGISTER(lane, number) \
  ((__local uint*)scratch)[8 * (LANE - UNIT_LANE + (lane)) + (number)]

INLINE void publish_registers(ARGS, const uint8 words, __local float4* scratch) {
  barrier(CLK_LOCAL_MEM_FENCE);
  vstore8(words, 0, &REGISTER(UNIT_LANE, 0));
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE float half_in(ARGS, const uint word, const int position) {
  const int bits = word >> 16 * position & 0xffff, exponent = bits >> 10 & 31;
  const float magnitude =
      exponent == 0 ? (float)(bits & 1023) * 0x1p-24f
                    : as_float((exponent == 31 ? 255 : exponent + 112) << 23 | (bits & 1023) << 13);
  return bits >> 15 ? -magnitude : magnitude;
}

INLINE int byte_in(ARGS, const uint word, const int position, const bool is_signed) {
  const int bits = word >> 8 * position & 0xff;
  return is_signed && bits > 127 ? bits - 256 : bits;
}

INLINE uint word_in(ARGS, const uint8 words, const int position) {
  return as_uint(lane_int(as_int4(position < 4 ? words.lo : words.hi), position % 4));
}

INLINE uint word_of_lane(ARGS, const uint word, const int lane, __local float4* scratch) {
  publish_registers(PASS_ARGS, (uint8)(word), scratch);
  return REGISTER(lane, 0);
}
