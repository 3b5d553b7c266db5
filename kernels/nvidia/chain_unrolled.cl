// A chain's scheduling loop for NVIDIA, with the table written out as code. Task numbers only grow,
// so the stages are straight-line code, which the GPU fetches ahead.

#define CLAIM_AHEAD(gate)
#include "nvidia/chain.cl"

// An offset that is passed separately stays a constant, and takes no register in the caller.
#define PLACE_PARAMETER(i) , __global uchar* base##i, const ulong offset##i
#define PLACE(i) (base##i + offset##i)
#define DEFINE_BODY(name, places, must_inline, tiles, share, body_waits, has_scratch, addresses, \
                    work)                                                                        \
  LINKAGE_##must_inline void name(__global int* counters, __global int* fault,                   \
                                  __local float4* scratch, const int task, const int stage,      \
                                  const int awaited_stage, const int awaited_tasks,              \
                                  const int stage_task places) {                                 \
    addresses;                                                                                   \
    Gate gate = {counters, fault, task, awaited_stage, awaited_tasks};                           \
    RUN_TILES(stage_task, must_inline, tiles, share, body_waits, has_scratch, work);             \
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);                                         \
    signal(TASKS_DONE(stage));                                                                   \
    STAMP_TASK(task, 1);                                                                         \
  }

DEFINITIONS

INLINE int take_task(__global int* counters, __local int* claim) {
  if (LOCAL_ID == 0) *claim = atomic_inc(NEXT_TASK);
  barrier(CLK_LOCAL_MEM_FENCE);
  return *claim;
}

// A stage has its index, its first and end task, statements to run before its last wait, the stage
// and the number of tasks of that wait, and the call of its body.
#define TASK_ARGUMENTS \
  counters, fault, scratch, task, stage, awaited_stage, awaited_tasks, stage_task
#define STAGE(index, first, end, before, awaited, tasks, call)               \
  while (task < end) {                                                       \
    const int stage = index, awaited_stage = awaited, awaited_tasks = tasks; \
    const int stage_task = task - first;                                     \
    before;                                                                  \
    call;                                                                    \
    task = take_task(counters, &claim);                                      \
  }

SIGNATURE {
  DECLARE_SCRATCH;
  __local int claim;
  __global int* fault = (__global int*)(fault_base + fault_offset);
  int task = take_task(counters, &claim);
  BODY_CALLS
  if (LOCAL_ID == SIGNALLING_LANE) leave(counters);
}
