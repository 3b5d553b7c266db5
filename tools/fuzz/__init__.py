"""A fuzzer that damages models, and checks that each then loads or raises a `cld.Error`."""
