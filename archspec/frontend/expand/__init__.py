"""Scopes, calls, containers and references, expanded into a graph."""
