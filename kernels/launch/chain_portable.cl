// A chain's scheduling loop in plain OpenCL C. The first work item signals, claims a task and
// waits, all between two barriers that every stage shares. With separate barriers for each stage,
// PoCL takes minutes to build a chain, or builds it wrong.

INLINE void wait_for(__global int* counter, const int tasks, __global int* fault) {
  int polls_left = TIMEOUT_POLLS;
  while (atomic_or(counter, 0) < tasks && polls_left > 0) --polls_left;
  if (polls_left == 0) *fault = 1;
}

typedef int Gate;  // Bodies do not wait.
// The tiles come from local memory. Where it can drop the loop over them, PoCL's compiler crashes.
#define TASK_PARAMETERS const int first_tile, const int end_tile, __local float4* scratch
#define TASK_ARGUMENTS claim[1], claim[2], scratch
#define DEFINE_STAGE(signature, tiles, share, body_waits, has_scratch, work)   \
  INLINE void signature {                                                      \
    Gate gate;                                                                 \
    _Pragma("unroll 1") for (int tile = first_tile; tile < end_tile; ++tile) { \
      const int lane = TILE_LANE;                                              \
      work;                                                                    \
      if (has_scratch) barrier(CLK_LOCAL_MEM_FENCE);                           \
    }                                                                          \
  }

DEFINITIONS

// Claims a task and waits for its dependencies. `claim` gets the stage (-1 if no task is left), the
// first tile and the end tile.
INLINE void claim_task(__global int* counters, __global int* fault, __local int* claim) {
  const int task = atomic_inc(NEXT_TASK);
  claim[0] = -1;
#define STAGE_ENTRY(index, first, end, tiles, share, before, awaited, tasks, call) \
  if (first <= task && task < end) {                                               \
    claim[0] = index;                                                              \
    claim[1] = (task - first) * share;                                             \
    claim[2] = min(claim[1] + share, tiles);                                       \
    before;                                                                        \
    if (tasks) wait_for(TASKS_DONE(awaited), tasks, fault);                        \
  }
  STAGE_TABLE
#undef STAGE_ENTRY
}

SIGNATURE {
  DECLARE_SCRATCH;
  __local int claim[3];
  int stage = -1;
  do {
    if (LOCAL_ID == 0) {
      if (stage >= 0) {
        device_fence();
        atomic_inc(TASKS_DONE(stage));
      }
      claim_task(counters, (__global int*)(fault_base + fault_offset), claim);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    stage = claim[0];
#define STAGE_ENTRY(index, first, end, tiles, share, before, awaited, tasks, call) \
  case index: call; break;
    switch (stage) {
      STAGE_TABLE
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  } while (stage >= 0);
  if (LOCAL_ID == 0) leave(counters);
}
