// Greedy non-maximum suppression. A work group takes one row of scores. It writes a slice that
// begins (index, score) for each box that it selects, or (-1, 0). The first of equal scores wins.
//
// `workspace` holds the remaining scores, with NaN for a suppressed box. A work item touches only
// its own slices of it. TENSORFLOW selects the rules of NON_MAX_SUPPRESSION_V4 and V5 instead of
// those of TFLite_Detection_PostProcess.

INLINE float4 corners(ARGS, const int index) {
  const float4 box = args.boxes.ReadRow(index, 0);
  return TENSORFLOW ? (float4)(fmin(box.xy, box.zw), fmax(box.xy, box.zw)) : box;
}

INLINE float intersection_over_union(ARGS, const float4 a, const float4 b) {
  const float area_a = (a.z - a.x) * (a.w - a.y), area_b = (b.z - b.x) * (b.w - b.y);
  const float2 sides = fmax(fmin(a.zw, b.zw) - fmax(a.xy, b.xy), (float2)(0.0f));
  const float intersection = sides.x * sides.y, union_area = area_a + area_b - intersection;
  return area_a <= 0.0f || area_b <= 0.0f ? 0.0f
         : intersection == union_area     ? 1.0f
                                          : intersection / union_area;
}

// Return a box's score after suppression by the box `chosen` (-1: none yet), or NaN if it is out.
// `limits` has the limits of the overlap and of the score, and sigma.
INLINE float suppressed_score(ARGS, float score, const int index, const float4 box,
                              const int chosen, const float4 chosen_box, const float4 limits) {
  if (index >= args.scores.Channels() || index == chosen) return NAN;
  if (chosen >= 0) {
    const float iou = intersection_over_union(PASS_ARGS, box, chosen_box);
    if (TENSORFLOW ? iou >= limits.x : iou > limits.x) return NAN;
    if (limits.z > 0.0f && iou > 0.0f) score *= exp(-0.5f / limits.z * iou * iou);
  }
  return (TENSORFLOW ? score > limits.y : score >= limits.y) ? score : NAN;
}

#define LEADERS 16
#define TAKE_IF_BETTER(other)                                                              \
  do {                                                                                     \
    const float score = best_scores[other];                                                \
    const int index = best_indices[other];                                                 \
    if (index >= 0 && (found < 0 || score > best || (score == best && index < found))) {   \
      best = score;                                                                        \
      found = index;                                                                       \
    }                                                                                      \
  } while (0)

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  __local float* best_scores = (__local float*)scratch;
  __local int* best_indices = (__local int*)scratch + GROUP_SIZE;
  const float4 limits = (float4)(args.overlap_limit.ReadFlat(0), args.score_limit.ReadFlat(0),
                                 args.sigma.ReadFlat(0), 0.0f);
  int chosen = -1;
  for (int iteration = 0; iteration < args.max_boxes; ++iteration) {
    const int slices = iteration == 0 || chosen >= 0 ? args.scores.Slices() : 0;
    const float4 chosen_box = chosen >= 0 ? corners(PASS_ARGS, chosen) : (float4)(0.0f);
    float best = 0.0f;
    int found = -1;
    for (int s = LANE; s < slices; s += GROUP_SIZE) {
      const float4 before =
          iteration ? as_float4(args.workspace.ReadRow(tile, s)) : args.scores.ReadRow(tile, s);
      if (iteration && all(isnan(before))) continue;
      float4 boxes[4];  // They are read together, so that their latencies overlap.
#pragma unroll
      for (int lane = 0; lane < 4; ++lane)
        boxes[lane] = corners(PASS_ARGS, min(4 * s + lane, args.scores.Channels() - 1));
      float left[4];
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) {
        left[lane] = suppressed_score(PASS_ARGS, lane_float(before, lane), 4 * s + lane,
                                      boxes[lane], chosen, chosen_box, limits);
        if (!isnan(left[lane]) && (found < 0 || left[lane] > best)) {
          best = left[lane];
          found = 4 * s + lane;
        }
      }
      args.workspace.StoreRow(as_uint4((float4)(left[0], left[1], left[2], left[3])), tile, s);
    }
    best_scores[LANE] = best;
    best_indices[LANE] = found;
    barrier(CLK_LOCAL_MEM_FENCE);
    // The first few work items each merge a share of the others, and then all merge theirs.
    const int holders = min(slices, GROUP_SIZE);
    if (LANE < LEADERS) {
      for (int other = LANE + LEADERS; other < holders; other += LEADERS) TAKE_IF_BETTER(other);
      best_scores[LANE] = best;
      best_indices[LANE] = found;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = 0; other < min(holders, LEADERS); ++other) TAKE_IF_BETTER(other);
    chosen = found;
    if (LANE == 0)
      args.dst.WriteRow((float4)((float)chosen, best, 0.0f, 0.0f),
                        tile * args.max_boxes + iteration, 0);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
