"""Names that the optimised modules pickled by archspec 0.2.0 hold. Nothing makes them now."""
