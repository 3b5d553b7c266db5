// Puts together the attention of a head whose keys were divided into SPLITS parts. `src` has a row
// for each head and part. It holds the values weighted by exp(score - peak), and then a slice with
// that peak, which is the part's largest score, and the sum of the weights.

INLINE float4 merged_slice(ARGS, const int head, const int s) {
  float4 parts[SPLITS], sum = (float4)(0.0f);
  float2 summaries[SPLITS];
  float peak = -FLT_MAX, total = 0.0f;
#pragma unroll
  for (int i = 0; i < SPLITS; ++i) {
    parts[i] = args.src.ReadRow(head * SPLITS + i, s);
    summaries[i] = args.src.ReadRow(head * SPLITS + i, args.src.Slices() - 1).xy;
    peak = fmax(peak, summaries[i].x);
  }
#pragma unroll
  for (int i = 0; i < SPLITS; ++i) {
    const float weight = exp(summaries[i].x - peak);
    sum += weight * parts[i];
    total += weight * summaries[i].y;
  }
  return sum * (1.0f / total);
}
