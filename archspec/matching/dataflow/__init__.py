"""Matching a network with any module by what the two compute, whatever their names.

trace     runs the module with random weights, and keeps every value that it computes
search    finds the tensors that it uses next after a value
pieces    proposes which of them a layer's weights could be
pairing   keeps the proposal with which the layer gives a value that the module also computed
match     finds an input that both take, and checks the whole
copying   goes the other way, from the network into the module
"""
