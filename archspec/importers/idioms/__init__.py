"""Idioms: peephole rewrites that turn a source's steps into the layers its author had in mind.

simplify        all idioms in their order
driver          applying one to every term
recognition     hand-written activations and norms
convnets        biases, norms' weights, gates, crops
attention       the projections and padding around attention
tokens          class tokens, position tables, stacked recurrence
"""
