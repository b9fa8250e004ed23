"""Whole-process timings of `hd` beside its peers, and simulations of its error rates."""
