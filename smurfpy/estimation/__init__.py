"""Build a penalised GLM's objective, solve it, select alpha and re-estimate."""
