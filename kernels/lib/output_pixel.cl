  // Compute this work item's slice and pixel of dst. The item is idle if b is past the batch.
  const int item = tile * GROUP_SIZE + LANE;
  const int s = MOD(item, args.dst.Slices()), row = DIV(item, args.dst.Slices());
  const int x = MOD(row, args.dst.Width()), line = DIV(row, args.dst.Width());
  const int y = MOD(line, args.dst.Height()), b = DIV(line, args.dst.Height());
