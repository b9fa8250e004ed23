"""A result as a terminal summary, a figure or a JSON record."""
