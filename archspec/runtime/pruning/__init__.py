"""`archspec prune`: the parts that run a network, and the job as a whole."""
