// A summary of some logits is a float4: their maximum, its lowest id, their minimum, and the sum of
// exp((logit - maximum) / temperature). That sum is NaN if a logit is NaN or plus infinity.
//
// The tensor `stream` has the six words of stateful/random_stream.cl, and then the settings.

#define IS_RANDOM args.stream.ReadFlat(6)
#define TOP_K args.stream.ReadFlat(7)
#define SHARPNESS as_float(args.stream.ReadFlat(8))  // One over the temperature.
#define TOP_P as_float(args.stream.ReadFlat(9))
#define NO_LOGITS (float4)(-FLT_MAX, 0.0f, FLT_MAX, 0.0f)

// Return a slice of the logits. Padding and minus infinity become the lowest float.
INLINE float4 read_logits(ARGS, const int s) {
  const int4 exists = (int4)(4 * s) + (int4)(0, 1, 2, 3) < args.logits.Channels();
  return select((float4)(-FLT_MAX), at_least(args.logits.ReadRow(0, s), -FLT_MAX), exists);
}

INLINE float4 join_summaries(ARGS, const float4 a, const float4 b, const float sharpness) {
  const bool b_leads = b.x > a.x || (b.x == a.x && b.y < a.y);
  const float4 high = b_leads ? b : a, low = b_leads ? a : b;
  return (float4)(high.xy, fmin(a.z, b.z), high.w + low.w * exp((low.x - high.x) * sharpness));
}

// Add slice s of the logits, or of numbers that stand for them, to a summary.
INLINE float4 add_slice(ARGS, float4 summary, const float4 logits, const int s,
                        const float sharpness) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float logit = lane_float(logits, i), weight = logit - logit + 1.0f;
    const float4 own = (float4)(logit, (float)(4 * s + i), logit, weight);
    if (logit != -FLT_MAX) summary = join_summaries(PASS_ARGS, summary, own, sharpness);
  }
  return summary;
}

// Return the summary of the whole work group to every work item.
INLINE float4 join_group(ARGS, const float4 summary, const float sharpness,
                         __local float4* scratch) {
  scratch[LANE] = summary;
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
  for (int half_size = GROUP_SIZE / 2; half_size > 0; half_size /= 2) {
    __local float4* own = scratch + LANE;
    if (LANE < half_size) *own = join_summaries(PASS_ARGS, *own, own[half_size], sharpness);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  const float4 whole = scratch[0];
  barrier(CLK_LOCAL_MEM_FENCE);
  return whole;
}
