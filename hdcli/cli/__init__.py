"""The command line: options in, an analysis called, its result handed over."""
