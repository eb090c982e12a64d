"""Folds, grids and the search for alpha, for any model."""
