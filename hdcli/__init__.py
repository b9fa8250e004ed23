"""Statistics for data with more features than samples."""

__version__ = "0.1.0"
