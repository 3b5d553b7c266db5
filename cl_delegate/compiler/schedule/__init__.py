"""The lowering of groups to steps, and the steps' order, memory and launches."""
