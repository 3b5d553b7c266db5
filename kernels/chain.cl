// Launches many bodies at once.
//
// The tiles of all stages are cut into tickets, numbered in dependency order. A group takes the
// next ticket, waits until the stages that it depends on have all their tickets done, computes its
// tiles and counts the ticket as done. It only ever waits for tickets that running groups hold, so
// it does not matter how many groups are resident. A wait that outlasts PATIENCE sets the fault
// word and goes on. The last group to leave clears the counters for the next launch.

#define LOCAL_ID ((int)get_local_id(0))
#define NEXT_TICKET (counters)
#define GROUPS_GONE (counters + COUNTER_STRIDE)
#define TICKETS_DONE(stage) (counters + ((stage) + 2) * COUNTER_STRIDE)

#if PTX
// Another warp signals while the first takes the next ticket.
#define SIGNALLING_LANE (GROUP_SIZE - 1)
INLINE int poll(__global int* counter) {
  int count;
  __asm__ volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}
INLINE void signal(__global int* counter) {
  __asm__ volatile("red.release.gpu.global.add.s32 [%0], 1;" : : "l"(counter) : "memory");
}
INLINE void device_fence(void) { __asm__ volatile("fence.acq_rel.gpu;" : : : "memory"); }
INLINE ulong nanoseconds(void) {
  ulong time;
  __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
// Each tile of this stage asks for its share of the cache lines.
#define PREFETCH(start, bytes, tiles) \
  prefetch_lines(start, bytes / 128, (bytes / 128 + tiles - 1) / tiles, claim[1], claim[2])
INLINE void prefetch_lines(__global const uchar* start, int lines, int share, int first, int end) {
#pragma unroll 1
  for (int line = first * share + LOCAL_ID; line < min(end * share, lines); line += GROUP_SIZE)
    __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(start + 128 * line));
}
#else
#define PREFETCH(start, bytes, tiles)
// Where work items run one after the other, the signal must precede the same item's wait.
#define SIGNALLING_LANE 0
INLINE void device_fence(void) { mem_fence(CLK_GLOBAL_MEM_FENCE); }
INLINE int poll(__global int* counter) { return atomic_or(counter, 0); }
INLINE void signal(__global int* counter) {
  device_fence();
  atomic_inc(counter);
}
#endif

// With PTX each stage stays a function of its own: the assembler's time grows much faster than a
// function's length.
#if PTX
#define STAGE_FUNCTION __attribute__((noinline)) void
#else
#define STAGE_FUNCTION INLINE void
#endif
#define TICKET_PARAMETERS const int first_tile, const int end_tile, __local float4* scratch
#define TICKET claim[1], claim[2], scratch
// Zeros that seem to vary. Without them, the compiler lifts lane and address arithmetic out of the
// loops over tiles and tickets, and spills it.
#define OPAQUE_ZERO ((uint)claim[1] & 0x80000000u)
#define TILE_LANE ((LOCAL_ID + (tile >> 31)) & (GROUP_SIZE - 1))
#define DEFINE_STAGE(signature, work)                       \
  STAGE_FUNCTION signature {                                \
    _Pragma("unroll 1")                                     \
    for (int tile = first_tile; tile < end_tile; ++tile) {  \
      const int lane = TILE_LANE;                           \
      work;                                                 \
    }                                                       \
  }
#define DEFINE_STAGE_WITH_SCRATCH(signature, work) \
  DEFINE_STAGE(signature, work; barrier(CLK_LOCAL_MEM_FENCE))

DEFINITIONS

// Takes a ticket and waits for its turn. The claim: stage (-1: none is left), tiles, ticket.
INLINE void claim_ticket(__global int* counters, const __global int* restrict schedule,
                         __global int* fault, __local int* claim) {
  const int ticket = atomic_inc(NEXT_TICKET);
  claim[0] = -1;
  claim[3] = ticket;
  if (ticket >= TICKETS) return;
  const __global int* row = schedule + ticket * (3 + 2 * MAX_WAITS);
  claim[0] = row[0];
  claim[1] = row[1];
  claim[2] = row[2];
  for (int wait = 0; wait < MAX_WAITS; ++wait) {
    const int awaited = row[3 + 2 * wait], tickets = row[4 + 2 * wait];
    if (tickets == 0) break;
    int patience = PATIENCE;
    while (poll(TICKETS_DONE(awaited)) < tickets && patience > 0) --patience;
    if (patience == 0) *fault = 1;
  }
}

INLINE void leave(__global int* counters) {
  device_fence();
  if (atomic_inc(GROUPS_GONE) == (int)get_num_groups(0) - 1) {
    device_fence();
    for (int index = 0; index < STAGES + 2; ++index) counters[index * COUNTER_STRIDE] = 0;
  }
}

SIGNATURE {
  DECLARE_SCRATCH;
  __local int claim[4];
  int stage = -1;
  do {
    if (LOCAL_ID == SIGNALLING_LANE && stage >= 0) signal(TICKETS_DONE(stage));
    if (LOCAL_ID == 0)
      claim_ticket(counters, schedule, (__global int*)(fault_base + fault_offset), claim);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    stage = claim[0];
#if TIMESTAMPS
    __global ulong* times = (__global ulong*)TICKETS_DONE(STAGES) + 2 * claim[3];
    if (LOCAL_ID == 0 && stage >= 0) times[0] = nanoseconds();
#endif
    switch (stage) {
      CASES
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#if TIMESTAMPS
    if (LOCAL_ID == 0 && stage >= 0) times[1] = nanoseconds();
#endif
  } while (stage >= 0);
  if (LOCAL_ID == 0) leave(counters);
}
