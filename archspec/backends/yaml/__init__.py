"""Writing a graph as a spec that a person would want to edit."""
