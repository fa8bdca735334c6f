"""A model's terms as people read them."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Scale:
    """Where the cells lie along one axis of a picture."""

    name: str
    points: np.ndarray
    ticks: dict[float, str] = field(default_factory=dict)  # where the points are not plain numbers
    is_date: bool = False  # the points are days since 1970
    is_discrete: bool = False
    rows: np.ndarray | None = None  # the values of some


@dataclass(frozen=True, eq=False)
class Picture:
    scales: tuple[Scale, ...]
    values: np.ndarray  # (outputs, cells), against the average row
    se: np.ndarray | None
    shares: np.ndarray  # of the rows, in each cell
    remark: str = ""


@dataclass(frozen=True, eq=False)
class Effect:
    name: str
    kind: str
    importance: float  # the standard deviation, over the rows, of what it adds to η
    decays: dict[str, float]  # by part: a curve may have a line and a detail beside it
    dof: float
    picture: Picture | None  # for the most important


@dataclass(frozen=True, eq=False)
class Effects:
    """Of one target, the most important first."""

    target: str
    outputs: list[str]  # its classes, or else just the target
    terms: list[Effect]
