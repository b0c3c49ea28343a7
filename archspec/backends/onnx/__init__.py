"""The ONNX back end: a file straight from the graph, with no tracing and no torch."""
