"""Penalties: their value, exact proximal operator, clusters and largest useful strength."""
