"""The intermediate representation: the typed graph, and the structure that is found in it."""
