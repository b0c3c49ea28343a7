"""Whole models: opening any of them, saving one as a file, unpacking and converting it."""
