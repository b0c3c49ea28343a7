"""A name in 0.2.0's pickles."""


class Program(tuple[()]):
    """A placeholder, which drops its fields."""

    def __new__(cls, *fields: object) -> "Program":
        return super().__new__(cls)
