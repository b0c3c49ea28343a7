"""What is done by running a model: `run`, `eval` and `bench`."""
