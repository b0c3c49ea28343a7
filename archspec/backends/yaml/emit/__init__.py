"""Printing a spec."""
