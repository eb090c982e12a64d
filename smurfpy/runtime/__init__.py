"""Compilation, threads, progress bars, optional imports and file writes."""
