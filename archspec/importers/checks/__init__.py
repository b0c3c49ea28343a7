"""Showing that a spec equals its source, in ways that a dead network can't pass."""
