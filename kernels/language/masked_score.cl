// Applies the cap, if the scores are CAPPED, and a mask that is BOOLEAN or is added.

INLINE float masked_score(ARGS, float score, const args.mask::scalar_type mask) {
#if CAPPED
  score = tanh(score) * args.cap;
#endif
#if BOOLEAN
  return mask ? score : args.fill;
#else
  return at_least((float4)(score + mask), -FLT_MAX).x;
#endif
}
