"""The five tasks, as far as they need no torch: what their data means, and how it is scored.

`base` has the interface, and `choice` tells which task a model and its data are for. Training adds
a loss and an augmentation to each, in `training/tasks`.
"""
