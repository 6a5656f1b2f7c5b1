"""Chart geometry: axes, and marks in SVG coordinates. `render_chart` in templates/macros.html draws a `Plot`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

_MAX_LINE_POINTS = 300


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    @classmethod
    def from_range(
        cls, title: str, low: float, high: float, style: Literal["number", "percent", "integer"] = "number"
    ) -> Self:
        """Build an axis named `title` that covers `low` to `high`, with round ticks formatted by `style`."""
        span = high - low or 1
        unit = 10 ** math.floor(math.log10(span / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)
        if style == "integer":  # A count, such as epochs, is not extended to the next tick.
            step, start, end = max(1, round(step)), low, low + span
        else:
            start, end = step * math.floor(low / step + 1e-9), step * math.ceil((low + span) / step - 1e-9)
        ticks = step * np.arange(math.ceil(start / step - 1e-9), math.floor(end / step + 1e-9) + 1)
        labelled_ticks = [(float(tick), _format_tick(tick, step, style)) for tick in ticks]
        return cls(title, start, end, labelled_ticks)

    @classmethod
    def from_scores(cls, title: str, low: float, high: float) -> Self:
        """Build a percent axis named `title` from `low` to `high`, extended downwards to span five points."""
        return cls.from_range(title, max(0 if high > 0 else high - 1, min(low, high - 0.05)), high, "percent")

    @classmethod
    def from_categories(cls, title: str, names: Sequence[str]) -> Self:
        """Build an axis named `title` with one of `names` at each integer."""
        return cls(title, -0.5, len(names) - 0.5, list(enumerate(names)))

    def normalize_values(self, values: ArrayLike) -> np.ndarray:
        """Map `values` to [0, 1], clipping those outside the axis."""
        return ((np.asarray(values, float) - self.low) / (self.high - self.low)).clip(0, 1)


@dataclass
class Plot:
    """A chart. Marks are given in data units, and their `style` is a class of style.css."""

    title: str
    x: Axis
    y: Axis
    marks: list[dict[str, Any]] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)

    width: ClassVar[int] = 500
    height: ClassVar[int] = 250
    left: ClassVar[int] = 46
    right: ClassVar[int] = 484
    top: ClassVar[int] = 28
    bottom: ClassVar[int] = 210

    def scale_x(self, values: ArrayLike) -> Any:
        return (self.left + self.x.normalize_values(values) * (self.right - self.left)).round(1)

    def scale_y(self, values: ArrayLike) -> Any:
        return (self.bottom - self.y.normalize_values(values) * (self.bottom - self.top)).round(1)

    def add_line(self, xs: ArrayLike, ys: ArrayLike, style: str, name: str = "") -> None:
        """Connect the points with coordinates `xs` and `ys` in `style`, with the legend entry `name`."""
        self._add_mark("line", style, name, points=self._format_points(xs, ys))

    def add_band(self, xs: np.ndarray, lower: np.ndarray, upper: np.ndarray, style: str, name: str = "") -> None:
        """Fill between `lower` and `upper` over `xs` in `style`, with the legend entry `name`."""
        points = self._format_points(xs, lower) + self._format_points(xs, upper)[::-1]
        self._add_mark("band", style, name, points=points)

    def add_dot(self, x: float, y: float, style: str, tooltip: str) -> None:
        """Mark the point at `x` and `y` in `style`, with a `tooltip`."""
        self._add_mark("dot", style, x=self.scale_x(x), y=self.scale_y(y), tooltip=tooltip)

    def add_bar(self, start: float, stop: float, value: float, style: str, tooltip: str, name: str = "") -> None:
        """Add a bar of height `value` from `start` to `stop` in `style`, with a `tooltip` and legend entry `name`."""
        x, y = self.scale_x(start), self.scale_y(value)
        width, height = round(self.scale_x(stop) - x, 1), round(self.bottom - y, 1)
        self._add_mark("bar", style, name, x=x, y=y, width=width, height=height, tooltip=tooltip)

    def add_label(self, x: float, y: float, text: str, style: str = "") -> None:
        """Write `text` in `style` just above the point (`x`, `y`)."""
        self._add_mark("label", style, x=self.scale_x(x), y=self.scale_y(y) - 5, text=text)

    def _add_mark(self, kind: str, style: str, name: str = "", **geometry: Any) -> None:
        self.marks.append({"kind": kind, "style": style, **geometry})
        if name and (style, name) not in self.legend:
            self.legend.append((style, name))

    def _format_points(self, xs: ArrayLike, ys: ArrayLike) -> list[str]:
        points = np.column_stack([self.scale_x(xs), self.scale_y(ys)])[np.isfinite(ys)]
        indices = np.linspace(0, len(points) - 1, min(len(points), _MAX_LINE_POINTS)).round().astype(int)
        return [f"{x:g},{y:g}" for x, y in points[indices]]


def _format_tick(value: float, step: float, style: str) -> str:
    """Abbreviate a large `value`, which would not fit beside the axis, unless `step` needs its digits."""
    if style == "percent":
        return f"{100 * value:g}%"
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= unit and step >= max(unit / 10, 2000):
            return f"{value / unit:g}{suffix}"
    return f"{value:,g}"


def plot_histograms(counts: dict[str, list[int]], max_value: float, x_title: str, y_title: str) -> Plot:
    """Plot the two histograms in `counts`, with bins from 0 to `max_value`, on axes `x_title` and `y_title`."""
    y_axis = Axis.from_range(y_title, 0, max(5, *map(max, counts.values())))
    plot = Plot(f"Histograms of {x_title}", Axis.from_range(x_title, 0, max_value), y_axis)
    for offset, style, (name, heights) in zip((0.08, 0.5), ("c0", "c1"), counts.items(), strict=True):
        width = max_value / len(heights)
        for index, height in enumerate(heights):
            start = (index + offset) * width
            plot.add_bar(start, start + 0.42 * width, height, style, f"{name}: {height:,}", name)
    return plot
