// A chain's scheduling loop for NVIDIA, which looks each task up in the table.

#include "launch/chain_table.cl"

// Returns `ticket`, or a new task if `wanted`. It does not wait for the answer until that is used,
// unlike atomic_inc, which the assembler turns into one addition for the warp and a shuffle.
INLINE int claim_if(const bool wanted, int ticket, __global int* counters) {
  __asm__ volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0;\n"
                   "  @p atom.relaxed.gpu.global.inc.u32 %0, [%2], 0x7fffffff; }"
                   : "+r"(ticket) : "r"((int)wanted), "l"(NEXT_TASK));
  return ticket;
}

// After a wait, every task of this stage has a group. So the next can be claimed ahead of time.
#define CLAIM_AHEAD(gate) \
  gate->ticket = claim_if((LOCAL_ID == 0) & (gate->awaited_tasks > 0), -1, gate->counters)

#include "nvidia/chain.cl"

#define DEFINE_BODY(name, places, must_inline, tiles, share, body_waits, has_scratch, addresses, \
                    work)                                                                        \
  LINKAGE_##must_inline int name(__global int* counters, __global int* fault,                    \
                                 __local float4* scratch, const int task,                        \
                                 const __local Record* record) {                                 \
    addresses;                                                                                   \
    Gate gate = {counters, fault, task, record->awaited_stage, record->awaited_tasks, 0, -1};    \
    RUN_TILES(task - record->first_task, must_inline, tiles, share, body_waits, has_scratch,     \
              work);                                                                             \
    return gate.ticket;                                                                          \
  }

DEFINITIONS

// The first warp finds the stage of a task, while the last one signals the task before it. Lane i
// keeps a later stage in `ahead[i].x`, and that stage's end task in y. Task numbers only grow.
INLINE int2 stage_ahead(__global int* counters, const int stage) {
  return (int2)(stage, RECORDS[min(stage, STAGES)].end_task);
}
INLINE int find_stage(__global int* counters, const int task, __local int2* ahead) {
  for (int2 own = ahead[LOCAL_ID];; ahead[LOCAL_ID] = own = stage_ahead(counters, own.x + 32)) {
    uint unfinished;
    __asm__ volatile("{ .reg .pred p; setp.lt.s32 p, %1, %2; vote.sync.ballot.b32 %0, p, -1; }"
                     : "=r"(unfinished) : "r"(task), "r"(own.y));
    if (unfinished) return own.x - LOCAL_ID + 32 - popcount(unfinished);
  }
}

// What lasts from one task to the next is in local memory, which leaves the registers to the
// bodies.
SIGNATURE {
  DECLARE_SCRATCH;
  __local ulong buffers[BUFFER_COUNT];
  __local OwnRecord own;
  __local int2 ahead[32], claim;
  __global int* fault = (__global int*)(fault_base + fault_offset);
  const __local Record* record = &own.fields;
  int ticket = claim_if(LOCAL_ID == 0, -1, counters);
  if (LOCAL_ID < 32) ahead[LOCAL_ID] = stage_ahead(counters, LOCAL_ID);
  if (LOCAL_ID == SIGNALLING_LANE) {
    LIST_BUFFERS
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  while (true) {
    if (LOCAL_ID < 32) {
      ticket = claim_if((LOCAL_ID == 0) & (ticket < 0), ticket, counters);
      __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(ticket));
      const int stage = find_stage(counters, ticket, ahead);
#pragma unroll
      for (int first = 0; first < RECORD_WORDS; first += 32) {
        const int i = min(first + LOCAL_ID, RECORD_WORDS - 1);
        own.words[i] = record_word(counters, stage, i, buffers);
      }
      claim = (int2)(ticket, stage);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const int task = claim.x, body = record->body;
    const int first_wait = record->first_wait, end_wait = record->end_wait;
    const int prefetched_lines = record->prefetched_lines;
    if (body < 0) break;

    if (prefetched_lines | (end_wait - first_wait)) {
      prefetch_lines((__global uchar*)record->prefetched, 0, prefetched_lines,
                     task - record->first_task, record->end_task - record->first_task);
#pragma unroll 1
      for (int i = first_wait; i < end_wait; ++i)
        wait_for(TASKS_DONE(EARLIER_WAITS[i].x), EARLIER_WAITS[i].y, fault);
    }
#define CALL_BODY(name) ticket = name(counters, fault, scratch, task, record)
    switch (body) {
      BODY_CALLS
    }
    const int2 finished = *(volatile __local int2*)&claim;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    signal(TASKS_DONE(finished.y));
    STAMP_TASK(finished.x, 1);
  }
  if (LOCAL_ID == SIGNALLING_LANE) leave(counters);
}
