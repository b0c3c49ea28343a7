"""From YAML text to a typed graph, or to diagnostics."""
