"""From a formula and data to frozen terms. Every check of the user's data is in this layer."""
