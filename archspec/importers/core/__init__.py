"""The importer's own mutable IR, and its assembly into a graph.

terms                       layers without names, and the source's constants
views                       a source's tensor as an arrangement of a term's values
arranging, materialise      from a view to the term that a layer needs
constant_tables             constants as terms
rule_uses                   which rule made a view, for recognising attention
traced_sizes, following     sizes with their formulas, and the fields that are written from them
guards                      the conditions on sizes under which a trace holds
operator_modules            one operator as a PyTorch module, to try what it computes
naming, assemble            from terms to a graph with scopes, names and weights
"""
