"""Facts about a graph. Nothing here changes one, or imports a framework."""
