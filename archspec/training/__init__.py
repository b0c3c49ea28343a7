"""Training a picture classifier on a folder of class folders.

folders (what is there) → classifier (the network for it) → pictures (its pixels)
→ loop (epochs, through Accelerate) → progress (what is kept) → summary (what is shown)

`session` joins them.
"""
