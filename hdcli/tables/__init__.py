"""Files to labelled matrices, and tables to files."""
