"""Search for interactions between a model's variables."""
