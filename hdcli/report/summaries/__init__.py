"""One module per command, each with `summarise(result) -> Summary`."""
