"""The language server. It has no checker of its own: every answer comes from a `Draft`."""
