"""Writing a graph as PyTorch source that a person would keep.

The stages, in order:

    wiring, loops               each scope as the plan of a module: its calls and what they read
    grouping                    plans that are alike but for constants and optional layers
    classes                     a class for each group (constructors, arguments, forward, variables)
    source                      the file, with the helpers that its layers need
"""
