"""Reading weights, and fitting them to a graph."""
