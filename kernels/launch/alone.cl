// Runs one kernel body as a launch of its own, with a work group for each tile.
SIGNATURE {
  DECLARE_SCRATCH;
  compute_tile((int)get_local_id(0), BODY_ARGUMENTS, (int)get_group_id(0), scratch);
}
