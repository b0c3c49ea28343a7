"""Running a module, and writing down the PyTorch functions that it calls."""
