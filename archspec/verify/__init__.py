"""Comparing networks by running them."""
