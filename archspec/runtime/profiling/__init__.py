"""Measuring the time and the memory that a network takes."""
