"""One function per command: data and options in, a `Result` out."""
