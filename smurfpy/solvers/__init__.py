"""Optimisers. They know nothing of pandas or formulas."""
