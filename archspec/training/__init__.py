"""Training a network on a data set, for any of five tasks.

`session` runs a `request`. `preparation` understands the data and readies the network for it, from
its `starting_point`, with the decoded `dataset` and a `recipe`. The `loop` then runs epochs, and
knows a task only as an objective from `tasks`. After each epoch `saving` keeps the `progress`, and
`summary` tells it.
"""
