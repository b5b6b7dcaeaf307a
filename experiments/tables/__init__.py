"""The paper's tables from one command, and the jobs that make them."""
