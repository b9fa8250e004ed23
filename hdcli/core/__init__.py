"""The engine: arrays or block sources in, frozen dataclasses out."""
