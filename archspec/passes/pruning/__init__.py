"""Pruning: choosing which channels and blocks go, and removing them with their weights."""
