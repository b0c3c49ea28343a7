"""Fitting weights from any source to a network.

`load` is the way in. It cuts the network into `target`s, one for each source, matches each, and
gives a `report`. A source is matched in one of two ways:

    by_name     a checkpoint or a `state_dict`. `by_source_keys` renames an import's keys, `parts`
                finds the network among the checkpoint's tensors, and `by_record` compares it with
                the network that they record, through `changes`.
    dataflow/   any other module, by the values that it computes

`resizing` fits what was trained at other widths or depths, and `adapt` for another input. `scaling`
carries over the layers that `train` added to the source. `built` and `drawn` keep the record of a
module that archspec built, and `history` that of its training.
"""
