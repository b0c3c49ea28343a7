"""Fitting what users give as weights to a graph: by name, or by dataflow."""
