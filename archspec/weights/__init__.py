"""Named tensors: read from checkpoints, drawn afresh, and saved."""
