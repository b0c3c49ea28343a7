"""Large numbers as people read them."""


def short(
    count: float, units: tuple[str, ...] = ("", "K", "M", "G", "T", "P"), gap: str = ""
) -> str:
    """Three figures, as in `25.6M`."""
    for unit in units:
        if abs(count) < 999.5 or unit == units[-1]:
            return f"{count:.3g}{gap}{unit}"
        count /= 1000
    raise AssertionError


def size_in_bytes(count: int) -> str:
    return short(count, ("B", "kB", "MB", "GB", "TB", "PB"), " ")
