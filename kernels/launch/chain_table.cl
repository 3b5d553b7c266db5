// The table of a chain's stages, which follows its counters.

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

// A body finds its buffers in that copy.
#define PLACE(i) record->places[i]
