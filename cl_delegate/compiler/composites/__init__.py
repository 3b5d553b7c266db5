"""STABLEHLO_COMPOSITE: rules for the names that are known, and inlining."""
