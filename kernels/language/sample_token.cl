// One work group chooses a token. The summaries alone give the likeliest one.
//
// Otherwise each logit gets a rank of 24 bits, which is its distance below the maximum. A radix
// selection finds the last rank that top-k keeps, a byte a pass, and then the last that top-p keeps
// of those. Tokens of equal rank stay together. The largest kept logit wins after Gumbel noise is
// added, which draws from their softmax.

#include "language/logit_summary.cl"
#include "stateful/random_stream.cl"

#define LAST_RANK 0xffffffu
// Below the maximum by this many times the temperature, all tokens share the last rank.
#define NEGLIGIBLE 32.0f

INLINE uint4 ranks_of(ARGS, const float4 logits, const float4 whole, const float sharpness) {
  const float span = fmax(fmin(whole.x - whole.z, NEGLIGIBLE / sharpness), 1e-30f);
  return convert_uint4(fmin((whole.x - logits) * ((float)LAST_RANK / span), (float)LAST_RANK));
}

// Return the last rank that top-k and top-p keep. Passes 0 to 2 count tokens, and passes 3 to 5
// sum their probabilities, in units of 2^-31.
INLINE uint last_kept_rank(ARGS, const float4 whole, const float sharpness, __local uint* bins) {
  const int first_pass = IS_RANDOM && TOP_K ? 0 : 3, end_pass = IS_RANDOM && TOP_P < 1.0f ? 6 : 3;
  uint last = LAST_RANK, found = 0, wanted = TOP_K;
#pragma unroll 1
  for (int pass = first_pass; pass < end_pass; ++pass) {
    const uint shift = 16 - 8 * (pass % 3);
    for (int bin = LANE; bin < 256; bin += GROUP_SIZE) bins[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int s = LANE; s < args.logits.Slices(); s += GROUP_SIZE) {
      const float4 logits = read_logits(PASS_ARGS, s);
      const int4 ranks = as_int4(ranks_of(PASS_ARGS, logits, whole, sharpness));
      const float4 shares = exp((logits - whole.x) * sharpness) * (0x1p31f / whole.w);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint rank = lane_int(ranks, i);
        const uint weight = pass < 3 ? rank < LAST_RANK : (uint)(lane_float(shares, i) + 0.5f);
        if (weight && rank <= last && rank >> (shift + 8) == found)
          atomic_add(bins + (rank >> shift & 255), weight);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (pass == 3) {
      uint total = 0;
      for (int bin = 0; bin < 256; ++bin) total += bins[bin];
      wanted = clamp((uint)(TOP_P * (float)total), 1u, total);
    }
    uint digit = 0;
    for (; digit < 255 && bins[digit] < wanted; ++digit) wanted -= bins[digit];
    found = found << 8 | digit;
    if (shift == 0) last = min(last, found), found = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  return last;
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const float sharpness = SHARPNESS;
  float4 whole = NO_LOGITS;
  for (int row = LANE; row < args.summaries.Rows(); row += GROUP_SIZE)
    whole = join_summaries(PASS_ARGS, whole, args.summaries.ReadRow(row, 0), sharpness);
  whole = join_group(PASS_ARGS, whole, sharpness, scratch);
  const uint last = last_kept_rank(PASS_ARGS, whole, sharpness, (__local uint*)scratch);

  float4 best = whole;
  const int draws = IS_RANDOM;  // A loop, since PoCL mishandles a barrier under a condition.
#pragma unroll 1
  for (int draw = 0; draw < draws; ++draw) {
    const uint first_block = (uint)args.position.ReadFlat(0) * args.logits.Slices();
    best = NO_LOGITS;
    for (int s = LANE; s < args.logits.Slices(); s += GROUP_SIZE) {
      const float4 logits = read_logits(PASS_ARGS, s);
      const int4 kept = ranks_of(PASS_ARGS, logits, whole, sharpness) <= last & logits > -FLT_MAX;
      if (any(kept)) {
        const uint4 bits = philox(PASS_ARGS, first_block + s);
        const float4 uniform = (convert_float4(bits >> 9) + 0.5f) * 0x1p-23f;
        const float4 noisy = (logits - whole.x) * sharpness - log(-log(uniform));
        best = add_slice(PASS_ARGS, best, select((float4)(-FLT_MAX), noisy, kept), s, 1.0f);
      }
    }
    best = join_group(PASS_ARGS, best, 1.0f, scratch);
  }
  if (LANE == 0) args.dst.WriteRow((int4)(whole.w > 0.0f ? (int)best.y : NOT_FINITE), 0, 0);
}
