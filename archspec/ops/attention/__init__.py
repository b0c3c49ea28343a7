"""Multi-head attention: the operator, and a file for each of its lowerings."""
