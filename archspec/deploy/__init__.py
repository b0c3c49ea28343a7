"""Putting a model to use: exporting it, and running it on pictures and arrays."""
