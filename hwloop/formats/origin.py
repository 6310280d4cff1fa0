"""What an export keeps of its capture, so that it can be imported as what it was."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class PointOrigin(BaseModel):
    model_config = ConfigDict(defer_build=True)

    index: int
    bench: str = ""
    """As TOML; empty if the point holds samples only. A .mat or .npz file has it as a variable of its own."""
    stream_point: int
    """With the bench's seed, the identity of its payloads."""


class Origin(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format_version: Literal[1] = 1
    simulated: bool
    bench: str
    points: list[PointOrigin]

    def variable(self, name: str, index: int) -> str:
        return variable_name(name, index, len(self.points))


def variable_name(name: str, index: int, point_count: int) -> str:
    """What a point's array is called in a .mat or .npz file."""
    return name if point_count == 1 else f"{name}_{index}"
