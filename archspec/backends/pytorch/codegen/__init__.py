"""The PyTorch code generator: a graph as source that a person would keep.

`python_file.torch_source` runs the stages, in this order:

    1. wiring      Each scope becomes a `Plan` (see `plans`): a module's calls, and what they read.
       loops       Numbered calls in a plan are rerolled into a loop.
    2. grouping    Plans that differ only in constants and optional layers form a group.
    3. classes     Each group becomes one class, with the help of
                       constructors   one constructor expression for all of its instances
                       arguments      the parameters of `__init__`: the constants that differ
                       forward        the statements of `forward`
                       variables      the names of its values
    4. python_file The imports, the `helpers` that operators brought, the classes, and `Model`.

`text` prints literals, identifiers and calls for all of these.

A *column* is a list of what each instance of a class has in one place, such as `[64, 128, 256]` for
a conv's width. It holds `ABSENT` for an instance that lacks the layer.
"""
