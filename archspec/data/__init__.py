"""Pictures, arrays and tables as the inputs and targets of a model. It imports no torch."""
