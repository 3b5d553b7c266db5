// For each seed, the weighted sums of the hashes of the rows of `bytes`, a chunk at a time.
// A row's hash is FarmHash's Fingerprint64, as a signed number, of the seed's four bytes followed
// by the row.

#define K0 0xC3A5C85C97CB3127ul
#define K1 0xB492B66FBE98F273ul
#define K2 0x9AE16A3B2F90404Ful
#define ROTATE_RIGHT(value, bits) ((value) >> (bits) | (value) << (64 - (bits)))
#define FETCH(at) fetch(PASS_ARGS, seed, row, at, 8)

// Read `count` bytes of the hash's input as a little-endian number.
INLINE ulong fetch(ARGS, const uint seed, const int row, const int at, const int count) {
  ulong number = 0;
  for (int i = at + count - 1; i >= at; --i) {
    uint next = seed >> (8 * (i & 3));
    if (i >= 4) next = (uint)args.bytes.ReadFlat(row * args.bytes.Channels() + i - 4);
    number = number << 8 | (next & 255u);
  }
  return number;
}

INLINE ulong shift_mix(const ulong value) { return value ^ value >> 47; }

INLINE ulong hash_pair(const ulong u, const ulong v, const ulong factor) {
  return shift_mix((v ^ shift_mix((u ^ v) * factor)) * factor) * factor;
}

INLINE ulong hash_four(const ulong a, const ulong b, const ulong c, const ulong d,
                       const ulong addend, const ulong factor, ulong* first) {
  *first = ROTATE_RIGHT(a + b, 43) + ROTATE_RIGHT(c, 30) + d;
  return hash_pair(*first, a + ROTATE_RIGHT(b + addend, 18) + c, factor);
}

INLINE ulong2 hash_32_bytes(ARGS, const uint seed, const int row, const int at, ulong a, ulong b) {
  const ulong last = FETCH(at + 24);
  a += FETCH(at);
  b = ROTATE_RIGHT(b + a + last, 21);
  const ulong sum = a + FETCH(at + 8) + FETCH(at + 16);
  return (ulong2)(sum + last, b + ROTATE_RIGHT(sum, 44) + a);
}

INLINE ulong fingerprint(ARGS, const uint seed, const int row) {
  const int length = 4 + args.bytes.Channels();
#if LONG_ROWS
  ulong x = 81 * K2 + FETCH(0), y = 81 * K1 + 113, z = shift_mix(y * K2 + 113) * K2, factor = K1;
  ulong2 v = (ulong2)(0), w = (ulong2)(0);
  for (int begin = 0; begin < length; begin += 64) {
    // The last iteration takes the final 64 bytes, with other factors.
    const bool is_last = begin + 64 >= length;
    const int at = is_last ? length - 64 : begin;
    const ulong spread = is_last ? 9 : 1;
    if (is_last) {
      factor = K1 + ((z & 255) << 1);
      w.x += (length - 1) & 63;
      v.x += w.x;
      w.x += v.x;
    }
    x += y + v.x + FETCH(at + 8);
    y += v.y + FETCH(at + 48);
    const ulong mixed = ROTATE_RIGHT(x, 37) * factor ^ w.y * spread;
    y = ROTATE_RIGHT(y, 42) * factor + v.x * spread + FETCH(at + 40);
    x = ROTATE_RIGHT(z + w.x, 33) * factor;
    z = mixed;
    v = hash_32_bytes(PASS_ARGS, seed, row, at, v.y * factor, z + w.x);
    w = hash_32_bytes(PASS_ARGS, seed, row, at + 32, x + w.y, y + FETCH(at + 16));
  }
  return hash_pair(hash_pair(v.x, w.x, factor) + shift_mix(y) * K0 + z,
                   hash_pair(v.y, w.y, factor) + x, factor);
#else
  const ulong factor = K2 + 2 * length;
  if (length < 8) {
    const ulong head = fetch(PASS_ARGS, seed, row, 0, 4);
    return hash_pair(length + (head << 3), fetch(PASS_ARGS, seed, row, length - 4, 4), factor);
  }
  const ulong head = FETCH(0), tail = FETCH(length - 8);
  if (length <= 16) {
    const ulong a = head + K2;
    return hash_pair(ROTATE_RIGHT(tail, 37) * factor + a, (ROTATE_RIGHT(a, 25) + tail) * factor,
                     factor);
  }
  const ulong a = head * (length <= 32 ? K1 : K2);
  ulong y;
  const ulong z = hash_four(a, FETCH(8), tail * factor, FETCH(length - 16) * K2, K2, factor, &y);
  if (length <= 32) return z;
  const ulong c = (y + FETCH(length - 32)) * factor, d = (z + FETCH(length - 24)) * factor;
  return hash_four(FETCH(16) * factor, FETCH(24), c, d, a, factor, &y);
#endif
}

// Sum one seed's terms for `chunk` rows.
INLINE float element(ARGS, const int index) {
  const uint seed = as_uint(args.seeds.ReadFlat(DIV(index, args.dst.Channels())));
  const int first = MOD(index, args.dst.Channels()) * args.chunk;
  float score = 0.0f, lost = 0.0f;  // Kahan's summation, since only the sign counts.
  for (int row = first; row < min(first + args.chunk, args.bytes.Rows()); ++row) {
    float term = (float)as_long(fingerprint(PASS_ARGS, seed, row)) * 0x1p-63f;
#if WEIGHTED
    term *= args.weights.ReadFlat(row);
#endif
    const float sum = score + (term - lost);
    lost = (sum - score) - (term - lost);
    score = sum;
  }
  return score;
}

#include "lib/by_element.cl"
