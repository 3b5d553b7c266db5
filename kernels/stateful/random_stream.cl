// The counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
//
// The tensor `stream` has six words: a key of two, a 64-bit position with its low word first, and
// the two upper words of Philox's counter.

// Return the stream's position, advanced by `low` + 2^32 * `high` blocks.
INLINE uint2 position_after(ARGS, const uint low, const uint high) {
  const uint sum = as_uint(args.stream.ReadFlat(2)) + low;
  return (uint2)(sum, as_uint(args.stream.ReadFlat(3)) + high + (sum < low ? 1u : 0u));
}

INLINE uint2 words_from(ARGS, const int first) {
  return (uint2)(as_uint(args.stream.ReadFlat(first)), as_uint(args.stream.ReadFlat(first + 1)));
}

// Philox4x32-10.
INLINE uint4 philox(ARGS, const uint block) {
  uint2 key = words_from(PASS_ARGS, 0);
  uint4 words = (uint4)(position_after(PASS_ARGS, block, 0u), words_from(PASS_ARGS, 4));
  for (int round_index = 0; round_index < 10; ++round_index) {
    words = (uint4)(mul_hi(0xCD9E8D57u, words.z) ^ words.y ^ key.x, 0xCD9E8D57u * words.z,
                    mul_hi(0xD2511F53u, words.x) ^ words.w ^ key.y, 0xD2511F53u * words.x);
    key += (uint2)(0x9E3779B9u, 0xBB67AE85u);
  }
  return words;
}

// Threefry2x32-20.
INLINE uint2 threefry(ARGS, const uint block) {
  uint2 key = words_from(PASS_ARGS, 0);
  uint2 words = position_after(PASS_ARGS, block, 0u) + key;
  for (uint round_index = 1; round_index <= 5; ++round_index) {
    uint4 shifts = round_index % 2 ? (uint4)(13, 15, 26, 6) : (uint4)(17, 29, 16, 24);
    for (int step = 0; step < 4; ++step) {
      words.x += words.y;
      words.y = (words.y << shifts.x | words.y >> (32u - shifts.x)) ^ words.x;
      shifts = shifts.yzwx;
    }
    key = (uint2)(key.y, key.x ^ key.y ^ 0x1BD11BDAu);
    words += key + (uint2)(0u, round_index);
  }
  return words;
}
