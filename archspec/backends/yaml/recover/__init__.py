"""Recovering layers, containers and calls from a graph."""
