"""Flax modules: the backbones and their parts."""
