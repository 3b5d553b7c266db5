// A chain is a persistent kernel: one launch that runs many kernel bodies, each as a stage.
//
// The tiles of all stages are split into tasks, numbered in dependency order. A work group claims
// the next task, waits until the stages that it depends on have finished all their tasks, computes
// its tiles and counts the task as done. It only ever waits for tasks that running groups hold, so
// it does not matter how many groups are resident. A wait that exceeds TIMEOUT_POLLS sets the fault
// word and goes on. The last group to leave clears the counters for the next launch.
//
// A table, which follows the counters, has a record for each stage. Stages that differ only in
// their buffers share a body, so equal layers are compiled once. The generator writes a DEFINE_BODY
// and a case of BODY_CALLS for each. The file included below defines the scheduling loop.

#define LOCAL_ID ((int)get_local_id(0))
#define NEXT_TASK (counters)
#define GROUPS_GONE (counters + COUNTER_STRIDE)
#define TASKS_DONE(stage) (counters + ((stage) + 2) * COUNTER_STRIDE)

// codegen/chain_table.py writes these. A record with no body, and endless tasks, ends the table.
typedef struct {
  int first_task, end_task, body, tiles, tiles_per_task;
  int awaited_stage, awaited_tasks;  // The last wait. The others are a range of EARLIER_WAITS.
  int first_wait, end_wait;
  int prefetched_lines;
  ulong prefetched, places[PLACES];
} Record;
#define RECORDS ((const __global Record*)TASKS_DONE(STAGES))
#define EARLIER_WAITS ((const __global int2*)(RECORDS + STAGES + 1))  // A stage, and its tasks.

// A work group copies the record of its task to local memory, and turns its places into addresses.
// In the table, a place has the number of a buffer in its upper 16 bits, and an offset below.
typedef union {
  Record fields;
  ulong words[sizeof(Record) / 8];
} OwnRecord;
#define RECORD_WORDS ((int)sizeof(Record) / 8)
INLINE ulong record_word(__global int* counters, const int stage, const int i,
                         const __local ulong* buffers) {
  const ulong word = ((const __global ulong*)(RECORDS + stage))[i];
  const bool is_place = i >= RECORD_WORDS - 1 - PLACES;
  return is_place ? buffers[word >> 48] + (word & 0xffffffffffffUL) : word;
}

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

#if PTX
#include "nvidia/chain.cl"
#else
#include "launch/chain_portable.cl"
#endif
