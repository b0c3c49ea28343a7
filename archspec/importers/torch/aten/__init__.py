"""The table from PyTorch's operators (ATen) to the shared `rules`, a file for each family.

`table` says how to add an entry, and `dispatch` finds the entry for a recorded call.
"""
