"""Lay out curves over steps for an SVG plot. Each point is a real step's, so no spike is averaged away."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.inspect.losses import Curve

_MOST_COLUMNS = 220


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    rough = max((high - low) / 6, least_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(digit * unit for digit in (1, 2, 5, 10) if digit * unit >= rough)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


@dataclass(frozen=True)
class Chart:
    curves: list[Curve]  # each with at least one step from `first` to `last`, and none outside
    first: int
    last: int
    left, top, right, floor = 48, 10, 990, 300

    @cached_property
    def _edges(self) -> np.ndarray:
        """The first step of each column of the plot, then the step after the last."""
        count = min(self.last - self.first + 1, _MOST_COLUMNS)
        return np.linspace(self.first, self.last + 1, count + 1).round().astype(np.int64)

    @cached_property
    def _range(self) -> tuple[float, float]:
        low, high = min(one.losses.min() for one in self.curves), max(one.losses.max() for one in self.curves)
        margin = max(0.05 * (high - low), 0.01)
        return float(low - margin), float(high + margin)

    def x(self, step: float) -> float:
        return self.left + (self.right - self.left) * (step + 0.5 - self.first) / (self.last + 1 - self.first)

    def y(self, loss: float | np.ndarray) -> float | np.ndarray:
        low, high = self._range
        return self.floor - (self.floor - self.top) * (loss - low) / (high - low)

    def x_ticks(self) -> list[int]:
        return list(map(round, _ticks(self.first, self.last, 1)))

    def y_ticks(self) -> list[float]:
        return _ticks(*self._range, 0.001)

    def _by_column(self, curve: Curve) -> list[np.ndarray]:
        return np.split(np.arange(len(curve.steps)), curve.steps.searchsorted(self._edges[1:-1]))

    def points(self, curve: Curve) -> str:
        """Write a line through the lowest and the highest loss of each column."""
        columns = [some for some in self._by_column(curve) if len(some)]
        drawn = np.unique([some[pick(curve.losses[some])] for some in columns for pick in (np.argmin, np.argmax)])
        points = zip(curve.steps[drawn].tolist(), np.asarray(self.y(curve.losses[drawn])).tolist(), strict=True)
        return " ".join(f"{self.x(step):.1f},{y:.1f}" for step, y in points)

    def columns(self) -> Iterator[tuple[float, float, int]]:
        """Yield each column's x and width, and its step whose loss stands out most."""
        edges = self._edges.tolist()
        curves = [(curve.steps, curve.deviations, self._by_column(curve)) for curve in self.curves]
        for at in range(len(edges) - 1):
            highest = [
                (heights[some].max(), steps[some[heights[some].argmax()]])
                for steps, heights, by_column in curves
                if len(some := by_column[at])
            ]
            if highest:
                yield self.x(edges[at] - 0.5), self.x(edges[at + 1]) - self.x(edges[at]), int(max(highest)[1])
