"""Writing a graph as a spec that a person would want to edit.

The stages, in order:

    tidy                        drop what the language implies; chain DenseNet-like concats
    scopes, structure          which scopes stay, and each scope's layers as instances with fields
    containers, carving         `residual`, `parallel` and `se`; blocks that no scope marks
    folding                     alike scopes become one block (slots, wiring, params, naming),
                                and alike neighbours one `repeat` (runs)
    defaults, printing          the text
    check                       the text, loaded back, is the same computation
"""
