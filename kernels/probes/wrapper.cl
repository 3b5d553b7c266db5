// Runs a known-answer test in one work group.
#define ARGS const int LANE
#define PASS_ARGS LANE

DEFINITIONS

SIGNATURE {
  __local float4 scratch[SCRATCH_VECTORS];
  run_probe((int)get_local_id(0), given, found, scratch);
}
