"""A name in 0.2.0's pickles."""


class Accelerator:
    """A placeholder, which drops its state."""

    def __setstate__(self, state: object) -> None:
        pass
