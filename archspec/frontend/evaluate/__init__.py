"""Expressions, params, and the values of fields."""
