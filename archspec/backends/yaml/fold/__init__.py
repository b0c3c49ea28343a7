"""Folding what repeats into blocks, params and repeats."""
