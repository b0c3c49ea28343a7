"""Graph-to-graph rewrites that carry the weights along and keep the function."""
