"""A run's report.html: one page of inline SVG, with no script and nothing to fetch."""

from otgnet_jax.report.page import render

__all__ = ["render"]
