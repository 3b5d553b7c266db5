"""Damages models, and checks that each then loads or gets an error of ours."""
