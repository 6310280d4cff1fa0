"""The base of every table in a bench file."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Frozen and hashable. Unknown keys, NaN and values of the wrong type (`true` for a number) are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True, defer_build=True)

    @classmethod
    def chosen_by(cls, table: object) -> type["Section"]:
        """The class that validates `table`: this one, unless a key of the table names a subclass."""
        return cls


class KeyProblem(ValueError):
    """Raised by a validator that compares several keys, to say which one is at fault and what it may be."""

    def __init__(self, key: str, value: object, allowed: str) -> None:
        super().__init__(allowed)
        self.key, self.value = key, value
