"""The StableHLO operators that have no equivalent among LiteRT's other builtins."""
