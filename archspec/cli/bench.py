"""`archspec bench`."""


def bench() -> None:
    """Example: archspec bench"""
