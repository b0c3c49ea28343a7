"""The importer's own mutable IR, and its assembly into a graph."""
