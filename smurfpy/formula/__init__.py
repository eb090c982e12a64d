"""Parse formulas, and evaluate their expressions on rows."""
