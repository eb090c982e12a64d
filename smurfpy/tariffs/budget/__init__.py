"""Approximate a tariff by one with a limited number of constant bands."""
