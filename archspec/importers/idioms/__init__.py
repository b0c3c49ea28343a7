"""Rewrites that turn the steps of a source into the layers that its author had in mind."""
