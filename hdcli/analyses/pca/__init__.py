"""`hd pca`, and its models under `hd apply`. What only an option needs is imported where it is needed."""

from hdcli.analyses.pca.analysis import pca

__all__ = ["pca"]
