"""Summaries, tariffs and plots."""
