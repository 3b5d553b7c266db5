// Launches one body, with a work group for each tile.
SIGNATURE {
  DECLARE_SCRATCH;
  compute_tile(BODY_ARGUMENTS, (int)get_group_id(0), scratch);
}
