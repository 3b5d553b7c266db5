"""The passes that rewrite and check a graph. compiler/pipeline.py lists them in order."""
