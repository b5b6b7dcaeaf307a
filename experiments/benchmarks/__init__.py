"""Benchmarks of each part of the project, each timed beside its peers."""
