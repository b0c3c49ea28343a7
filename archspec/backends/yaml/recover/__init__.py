"""The writer's first stage: recovering layers, containers and calls from a graph.

canonicalise                 drop what the language implies; chain DenseNet-like concats
scopes                       which of the graph's scopes stay
lists, fields, class_count   each scope's layers as instances
containers, composites       `residual`, `parallel`, `se` and `inception`, from the dataflow
residuals                    residuals that make no sum
outlining                    calls that no scope marks: `repeated_sequences`, by `fingerprints`
"""
