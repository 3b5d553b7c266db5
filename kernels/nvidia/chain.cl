// A chain's scheduling loop for NVIDIA. Latency is most of a small stage's time, so a task waits as
// late as it can: at its body's AWAIT_INPUTS, when code and weights have been fetched.

// A whole warp waits. Around one work item that spins, the others of its warp may run ahead, and a
// stage's function takes its warps to be whole: their barriers then hang.
INLINE void wait_for(__global int* counter, const int tasks, __global int* fault) {
  __asm__ volatile(
      "{ .reg .pred p; .reg .s32 done, polls_left;\n"
      "  setp.ge.u32 p, %0, 32;\n"
      "  @p bra.uni END;\n"
      "  mov.s32 polls_left, %4;\n"
      "POLL:\n"
      "  ld.acquire.gpu.global.s32 done, [%1];\n"
      "  setp.ge.s32 p, done, %2;\n"
      "  vote.sync.all.pred p, p, -1;\n"
      "  @p bra.uni END;\n"
      "  sub.s32 polls_left, polls_left, 1;\n"
      "  setp.gt.s32 p, polls_left, 0;\n"
      "  @p bra.uni POLL;\n"
      "  st.global.s32 [%3], 1;\n"
      "END: }"
      : : "r"(LOCAL_ID), "l"(counter), "r"(tasks), "l"(fault), "n"(TIMEOUT_POLLS) : "memory");
}

// The last warp signals, so that the first is free to poll.
#define SIGNALLING_LANE (GROUP_SIZE - 1)
INLINE void signal(__global int* counter) {
  __asm__ volatile(
      "{ .reg .pred p;\n"
      "  setp.lt.s32 p, %0, %2 - 31;\n"
      "  @p bra.uni END;\n"
      "  fence.acq_rel.gpu;\n"
      "  setp.eq.s32 p, %0, %2;\n"
      "  @p red.relaxed.gpu.global.add.s32 [%1], 1;\n"
      "END: }"
      : : "r"(LOCAL_ID), "l"(counter), "n"(SIGNALLING_LANE) : "memory");
}

// Prefetches one task's share of `lines` cache lines.
INLINE void prefetch_lines(__global uchar* start, int lines, int task, int tasks) {
  const int share = (lines + tasks - 1) / tasks, end = min((task + 1) * share, lines);
#pragma unroll 1
  for (int line = task * share + LOCAL_ID; line < end; line += GROUP_SIZE)
    __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(start + 128 * line));
}

#if TIMESTAMPS
INLINE ulong nanoseconds(void) {
  ulong time;
  __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
#define STAMP_TASK(task, end) \
  if (LOCAL_ID == 0) ((__global ulong*)(counters + TIMESTAMPS_START))[2 * (task) + (end)] = nanoseconds()
#else
#define STAMP_TASK(task, end)
#endif

// Returns `ticket`, or a new task if `wanted`. It does not wait for the answer until that is used,
// unlike atomic_inc, which the assembler turns into one addition for the warp and a shuffle.
INLINE int claim_if(const bool wanted, int ticket, __global int* counters) {
  __asm__ volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0;\n"
                   "  @p atom.relaxed.gpu.global.inc.u32 %0, [%2], 0x7fffffff; }"
                   : "+r"(ticket) : "r"((int)wanted), "l"(NEXT_TASK));
  return ticket;
}

// Describes a task's last wait, which its body may delay until it needs its inputs.
typedef struct {
  __global int* counters;
  __global int* fault;
  int task, awaited_stage, awaited_tasks, is_open;
  int ticket;  // The group's next task, in its first work item, or -1 if it has claimed none.
} Gate;

INLINE void pass_gate(Gate* gate) {
  __global int* counters = gate->counters;
  if (gate->awaited_tasks)
    wait_for(TASKS_DONE(gate->awaited_stage), gate->awaited_tasks, gate->fault);
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  STAMP_TASK(gate->task, 0);
  gate->is_open = true;
  // After a wait, every task of this stage has a group. So the next can be claimed ahead of time.
  gate->ticket = claim_if((LOCAL_ID == 0) & (gate->awaited_tasks > 0), -1, counters);
}
#undef AWAIT_INPUTS
#define AWAIT_INPUTS if (!args__gate->is_open) pass_gate(args__gate)

// Every body takes the same arguments, which keeps the code that picks one within a few cache lines.
#define TASK_PARAMETERS                                                                 \
  __global int* counters, __global int* fault, __local float4* scratch, const int task, \
      const __local Record* record
#define TASK_ARGUMENTS counters, fault, scratch, task, record
// A body stays a function of its own if it can: the assembler's time grows much faster than a
// function's length. But it lets products run in the background only in the kernel itself.
#define LINKAGE_0 __attribute__((noinline))
#define LINKAGE_1 INLINE
#define DEFINE_BODY(name, must_inline, tiles, share, body_waits, has_scratch, addresses, work) \
  LINKAGE_##must_inline int name(TASK_PARAMETERS) {                                            \
    addresses;                                                                                 \
    Gate gate = {counters, fault, task, record->awaited_stage, record->awaited_tasks, 0, -1};  \
    int tile = (task - record->first_task) * (share);                                          \
    const int end_tile = min(tile + (share), tiles);                                           \
    if (!(body_waits)) pass_gate(&gate);                                                       \
    _Pragma("unroll 1") do {                                                                   \
      const int lane = (share) > 1 || must_inline ? TILE_LANE : LOCAL_ID & (GROUP_SIZE - 1);   \
      work;                                                                                    \
      if ((share) > 1 && (has_scratch)) barrier(CLK_LOCAL_MEM_FENCE);                          \
    } while ((share) > 1 && ++tile < end_tile);                                                \
    return gate.ticket;                                                                        \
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

// What lasts from one task to the next is in local memory, which leaves the registers to the bodies.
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
      prefetch_lines((__global uchar*)record->prefetched, prefetched_lines,
                     task - record->first_task, record->end_task - record->first_task);
#pragma unroll 1
      for (int i = first_wait; i < end_wait; ++i)
        wait_for(TASKS_DONE(EARLIER_WAITS[i].x), EARLIER_WAITS[i].y, fault);
    }
#define CALL_BODY(name) ticket = name(TASK_ARGUMENTS)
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
