"""The run loop and what it keeps: checkpoints, scores and a run's files."""
