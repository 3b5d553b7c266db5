// What both scheduling loops for NVIDIA share. Latency is most of a small stage's time, so a task
// waits as late as it can: at its body's AWAIT_INPUTS, when code and weights have been fetched.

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
INLINE void prefetch_lines(__global uchar* base, ulong offset, int lines, int task, int tasks) {
  const int share = (lines + tasks - 1) / tasks, end = min((task + 1) * share, lines);
#pragma unroll 1
  for (int line = task * share + LOCAL_ID; line < end; line += GROUP_SIZE)
    __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(base + offset + 128 * line));
}

#if TIMESTAMPS
INLINE ulong nanoseconds(void) {
  ulong time;
  __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
#define STAMP_TASK(task, end) \
  if (LOCAL_ID == 0)          \
  ((__global ulong*)(counters + TIMESTAMPS_START))[2 * (task) + (end)] = nanoseconds()
#else
#define STAMP_TASK(task, end)
#endif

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
  CLAIM_AHEAD(gate);
}
#undef AWAIT_INPUTS
#define AWAIT_INPUTS if (!args__gate->is_open) pass_gate(args__gate)

// A body stays a function of its own if it can: the assembler's time grows much faster than a
// function's length. But it lets products run in the background only in the kernel itself.
#define LINKAGE_0 __attribute__((noinline))
#define LINKAGE_1 INLINE
#define RUN_TILES(stage_task, must_inline, tiles, share, body_waits, has_scratch, work)    \
  int tile = (stage_task) * (share);                                                       \
  const int end_tile = min(tile + (share), tiles);                                         \
  if (!(body_waits)) pass_gate(&gate);                                                     \
  _Pragma("unroll 1") do {                                                                 \
    const int lane = (share) > 1 || must_inline ? TILE_LANE : LOCAL_ID & (GROUP_SIZE - 1); \
    work;                                                                                  \
    if ((share) > 1 && (has_scratch)) barrier(CLK_LOCAL_MEM_FENCE);                        \
  } while ((share) > 1 && ++tile < end_tile)
