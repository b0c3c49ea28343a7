"""Plumbing that knows nothing about networks."""
