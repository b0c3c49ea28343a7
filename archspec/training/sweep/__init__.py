"""`archspec sweep`: the costs and scores of a family of networks.

`axes` reads what is to vary. `candidates` expands each combination, and leaves out those that
needn't be trained. `halving` decides which of the others train for how long, `ledger` shares that
work through Optuna, and `trials` does it. `findings` has the results, and `plot` draws them. `run`
takes these steps in order, and needs torch only once there is data.
"""
