"""Compiling, stacks of seeds, fitting and the compiled loops."""
