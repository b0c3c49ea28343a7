"""Training a picture classifier on a folder of class folders.

`session` runs a `request`. It lists the `folders`, sizes the `classifier` for them, reads the
`dataset` of `pictures`, and runs the `loop`. After each epoch `saving` keeps its `progress`, and
`summary` tells it.
"""
