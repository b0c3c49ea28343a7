"""Carrying a model's weights into a wider, narrower, deeper or shallower graph.

`resize` is the way in. It works in four steps:

    layers    which layers of the two graphs differ in nothing but width
    depths    which layers only one graph has, and how they can pass their input on
    units     which old channel each new one is
    tensors   the new graph's weights

`cutting` serves those who refit what was cut.
"""
