"""YAML text to values with spans, documents and the files that they use."""
