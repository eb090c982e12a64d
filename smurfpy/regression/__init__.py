"""The public GLM models and results."""
