"""Helps the person who labels: why a class, which labels are wrong, and what to label next."""
