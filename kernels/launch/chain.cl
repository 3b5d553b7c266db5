// A chain is a persistent kernel: one launch that runs many kernel bodies, each as a stage.
//
// The tiles of all stages are split into tasks, numbered in dependency order. A work group claims
// the next task, waits until the stages that it depends on have finished all their tasks, computes
// its tiles and counts the task as done. It only ever waits for tasks that running groups hold, so
// it does not matter how many groups are resident. A wait that exceeds TIMEOUT_POLLS sets the fault
// word and goes on. The last group to leave clears the counters for the next launch.
//
// Stages that differ only in their buffers share a body, so equal layers are compiled once. The
// generator writes a DEFINE_BODY for each, and a table with a record for each stage. The loop
// calls each body once, or, if the table is UNROLLED into code, once for each stage. The file
// included below defines the scheduling loop.

#define LOCAL_ID ((int)get_local_id(0))
#define NEXT_TASK (counters)
#define GROUPS_GONE (counters + COUNTER_STRIDE)
#define TASKS_DONE(stage) (counters + ((stage) + 2) * COUNTER_STRIDE)

// A zero that seems to vary. Without it, the compiler lifts lane and address arithmetic out of the
// loop over tiles, and spills it.
#define TILE_LANE ((LOCAL_ID + (tile >> 31)) & (GROUP_SIZE - 1))

INLINE void device_fence(void) {
#if PTX
  __asm__ volatile("fence.acq_rel.gpu;" : : : "memory");
#else
  mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
}

// Counts this work group as finished. Only the work item that signals may call it.
INLINE void leave(__global int* counters) {
  device_fence();
  if (atomic_inc(GROUPS_GONE) == (int)get_num_groups(0) - 1) {
    device_fence();
    for (int index = 0; index < STAGES + 2; ++index) counters[index * COUNTER_STRIDE] = 0;
  }
}

#if UNROLLED
#include "nvidia/chain_unrolled.cl"
#elif PTX
#include "nvidia/chain_by_table.cl"
#else
#include "launch/chain_portable.cl"
#endif
