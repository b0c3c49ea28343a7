"""Matching a network with any module by what the two compute, whatever their names.

The stages, in order:

    trace           runs the module with random weights, and keeps every value that it computes
    search          finds the tensors that it uses next after a value
    pieces          proposes which of them a layer's weights could be
    pairing         keeps the proposal with which the layer gives a value that the module has too
    correspondence  finds an input that both take, and checks the whole

`match` then takes the module's weights, and `copying` gives it the network's.
"""
