"""Turns camera frames into the input of a model, on the device."""
