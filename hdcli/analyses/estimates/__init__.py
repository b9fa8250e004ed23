"""The estimates that `hd shrink` works on: the rows of a table, or the column means of a matrix."""
