"""Error rates and power by simulation. Each module runs with `python -m` and prints a table."""
