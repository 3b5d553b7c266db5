// A chain's scheduling loop in plain OpenCL C. The first work item signals, claims a task and
// waits, all between two barriers that every stage shares. With separate barriers for each stage,
// PoCL takes minutes to build a chain, or builds it wrong.

#include "launch/chain_table.cl"

INLINE void wait_for(__global int* counter, const int tasks, __global int* fault) {
  int polls_left = TIMEOUT_POLLS;
  while (atomic_or(counter, 0) < tasks && polls_left > 0) --polls_left;
  if (polls_left == 0) *fault = 1;
}

typedef int Gate;  // Bodies do not wait.
// The tiles come from local memory. Where it can drop the loop over them, PoCL's compiler crashes.
#define TASK_PARAMETERS                                              \
  const int first_tile, const int end_tile, __local float4* scratch, \
      const __local Record* record
#define TASK_ARGUMENTS claim[1], claim[2], scratch, &own.fields
#define DEFINE_BODY(name, places, must_inline, tiles, share, body_waits, has_scratch, addresses, \
                    work)                                                                        \
  INLINE void name(TASK_PARAMETERS) {                                                            \
    addresses;                                                                                   \
    Gate gate;                                                                                   \
    _Pragma("unroll 1") for (int tile = first_tile; tile < end_tile; ++tile) {                   \
      const int lane = TILE_LANE;                                                                \
      work;                                                                                      \
      if (has_scratch) barrier(CLK_LOCAL_MEM_FENCE);                                             \
    }                                                                                            \
  }

DEFINITIONS

// Claims a task of `stage` or a later one, and waits for its dependencies. `claim` gets the stage,
// the first tile and the end tile.
INLINE void claim_task(__global int* counters, __global int* fault, int stage, __local int* claim) {
  const int task = atomic_inc(NEXT_TASK);
  while (task >= RECORDS[stage].end_task) ++stage;
  const __global Record* record = RECORDS + stage;
  claim[0] = stage;
  claim[1] = (task - record->first_task) * record->tiles_per_task;
  claim[2] = min(claim[1] + record->tiles_per_task, record->tiles);
  for (int i = record->first_wait; i < record->end_wait; ++i)
    wait_for(TASKS_DONE(EARLIER_WAITS[i].x), EARLIER_WAITS[i].y, fault);
  if (record->awaited_tasks)
    wait_for(TASKS_DONE(record->awaited_stage), record->awaited_tasks, fault);
}

SIGNATURE {
  DECLARE_SCRATCH;
  __local ulong buffers[BUFFER_COUNT];
  __local OwnRecord own;
  __local int claim[3];
  if (LOCAL_ID == 0) {
    LIST_BUFFERS
  }
  int stage = -1;
  do {
    if (LOCAL_ID == 0) {
      if (stage >= 0) {
        device_fence();
        atomic_inc(TASKS_DONE(stage));
      }
      claim_task(counters, (__global int*)(fault_base + fault_offset), max(stage, 0), claim);
      for (int i = 0; i < RECORD_WORDS; ++i)
        own.words[i] = record_word(counters, claim[0], i, buffers);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    stage = claim[0];
#define CALL_BODY(name) name(TASK_ARGUMENTS)
    switch (own.fields.body) {
      BODY_CALLS
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  } while (stage < STAGES);
  if (LOCAL_ID == 0) leave(counters);
}
