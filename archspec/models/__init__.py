"""Whole models, each a network with its weights: opening, saving, converting and exporting them.

How a weight gets from a timm model to a saved file, where `timm:NAME` stands for a spec:

    importers/run.py          reads the module as a graph whose tensors are read when needed
    opening.py                wraps those in a `Checkpoint` that records the spec written for them
    matching/load.py          fits the checkpoint to the network, which gives a `LoadedModel`
    weights/saving.py         writes its tensors, with the record as metadata

`archspec import` doesn't come through here: `importers/run.py` calls `weights/saving.py` itself.
"""
