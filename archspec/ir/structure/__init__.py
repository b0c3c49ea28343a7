"""The structure that a reader sees in a graph, for all that show, compare or write one.

    groups          a layer with its norm and activation
    likeness        whether blocks do the same work with the same wiring
    columns         one constant across several blocks that are written as one
    parameters      the constants that differ between them, as formulas over a few parameters
    quantities      which constants are related, so that one parameter may serve for them
    ramps           values that follow a rule from one repetition to the next

Nothing here knows a syntax or an operator's class.
"""
