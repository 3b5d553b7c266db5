"""Times cl-delegate beside its peers, in one run. Use `python -m tools.benchmark --help`."""
