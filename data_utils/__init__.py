"""Readers that turn the paper's three raw downloads into data folders."""
