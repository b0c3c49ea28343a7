"""Writing a graph as a spec that a person would want to edit.

The stages, in order:

    recover/tidy                    drop what the language implies; chain DenseNet-like concats
    recover/scopes, lists, fields   which scopes stay, and each one's layers as instances
    recover/containers, composites  `residual`, `parallel`, `se` and `inception`
    recover/blocks, stretches       calls that no scope marks
    fold/folding                    alike calls become one block (slots, references, params, naming)
    fold/repeats, series            alike neighbours become one `repeat`, `each` or `split`
    emit                            `defaults`, and the text
    check                           the text, loaded back, is the same computation
"""
