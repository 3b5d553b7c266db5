"""From a graph to a plan: passes, fusion, the choice of kernels, memory and launches."""
