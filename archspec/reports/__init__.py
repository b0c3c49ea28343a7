"""Reports and pictures of a graph."""
