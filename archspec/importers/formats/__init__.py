"""Darknet and Caffe: formats that list layers, and so go straight to a graph, without torch."""
