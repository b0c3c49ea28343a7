"""Named tensors, without torch: read from checkpoints, drawn afresh, and saved.

`tensors` is the lazy tensor that all else passes around. `locations` finds a checkpoint's files,
`formats` tells their kind, and `checkpoints` reads them. `record` is what weights say about their
network, and `origin` and `drawn` tell whether they were learned. `saving` writes a model's file.

`hub` downloads. `pretrained` and `image_processors` read the preprocessing and the labels that come
with published weights. `source_keys` renames a source's tensors for the spec imported from it.
"""
