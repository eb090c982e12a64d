"""Tests, intervals, profile likelihoods and the bootstrap."""
