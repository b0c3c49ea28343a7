"""The importer's own mutable IR, and its assembly into a graph.

terms, sizes, tables        layers without names; sizes with their formulas; constants as terms
views                       a source's tensor as an arrangement of a term's values
arranging, materialise      from a view to the term that a layer needs
naming, assemble            from terms to a graph with scopes, names and weights
"""
