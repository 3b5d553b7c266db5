"""The StableHLO operators that have no equal among LiteRT's other builtins."""
