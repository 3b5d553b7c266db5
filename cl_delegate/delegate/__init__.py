"""The delegate for LiteRT's interpreter, its plug-in library, and classes that replace LiteRT's."""
