"""Base rates and relativities, with their exports."""
