"""Exporting a model for use, and running it on pictures."""
