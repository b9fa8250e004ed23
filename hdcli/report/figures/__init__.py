"""One module per command, each with `draw(result, figure, color)`."""
