"""The writer's second stage: folding what repeats into blocks, params and repeats.

blocks                alike calls become one block; it drives the others
families, merging     which calls are alike enough, and their bodies merged into `slots`
params                fields that differ between calls
references, ports     what each slot reads, and a block's inputs and outputs
repeats, series       alike neighbours become one `repeat`, `each` or `split`
naming, outputs       the names of layers, and of the network's outputs
"""
