"""STABLEHLO_COMPOSITE: rewrite rules for known composites, and inlining."""
