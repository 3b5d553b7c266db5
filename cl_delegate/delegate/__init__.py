"""The delegate for LiteRT's interpreter, and an interpreter that needs no LiteRT."""
