"""Charts as SVG. Their size in bytes is bounded, however much data they show.

Every run draws them, and importing Matplotlib alone takes longer than drawing the whole page.
"""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from otgnet_jax.report.markup import shortened

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#8a8a8a")
MOST_CELLS = 30  # along one side of a heat map
MOST_POINTS = 600  # in one line chart, but for the ends of its lines
_LONGEST_LABEL = 16
_PALE, _DARK = np.array([240, 246, 252]), np.array([8, 69, 148])


class Line(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # what is not finite is left out
    colour: str


def block_starts(count: int) -> np.ndarray:
    """Cuts `count` rows into as few neighbours per block as fit a heat map."""
    return np.arange(0, count, math.ceil(count / MOST_CELLS))


def block_sums(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(np.add.reduceat(values, starts, axis=1), starts, axis=0)


def block_names(starts: np.ndarray, count: int) -> list[str]:
    bounds = zip(starts + 1, [*starts[1:], count], strict=True)
    return [str(first) if first == last else f"{first}–{last}" for first, last in bounds]


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where the whole is zero."""
    return 100 * part / np.where(whole > 0, whole, np.nan)


def heat_map(values: np.ndarray, names: Sequence[str], down: str, across: str) -> str:
    """A square of percentages. A NaN leaves its cell blank."""
    size = min(48, 420 // len(names))
    labels = [shortened(name, _LONGEST_LABEL) for name in names]
    longest = 7 * max(map(len, labels))
    upright = longest > size
    left, side = 26 + longest, size * len(names)
    height = side + 30 + (longest if upright else 10)
    parts = [_text(12, side / 2, down, turned=True), _text(left + side / 2, height - 6, across)]
    for index, label in enumerate(labels):
        middle = (index + 0.5) * size
        parts.append(_text(left - 5, middle + 4, label, "end"))
        if upright:
            parts.append(_text(left + middle + 4, side + 5, label, "end", turned=True))
        else:
            parts.append(_text(left + middle, side + 14, label))
    for row, column in np.argwhere(np.isfinite(values)).tolist():
        value, x, y = values[row, column], left + column * size, row * size
        colour = bytes((_PALE + (_DARK - _PALE) * value / 100).astype(np.uint8)).hex()
        parts.append(
            f'<rect x="{x}" y="{y}" width="{size - 1}" height="{size - 1}" fill="#{colour}">'
            f"<title>{value:.1f}%</title></rect>"
        )
        if size >= 22:
            shown = _text(x + size / 2, y + size / 2 + 4, f"{value:.{int(size >= 36)}f}")
            parts.append(f'<g fill="#fff">{shown}</g>' if value > 60 else shown)
    return _svg(left + side, height, parts, f"heat map of {down} against {across}")


def line_chart(
    lines: Sequence[Line],
    across: str,
    limits: tuple[float, float] | None = None,
    width: int = 330,
    span: float | None = None,
) -> str:
    """`x` counts from 1, or runs from 0 to `span`. Without `limits`, `y` sets its own axis."""
    lines = [Line(x[kept], y[kept], c) for x, y, c in lines if (kept := np.isfinite(y)).any()]
    if not lines:
        return "<p>No values.</p>"
    every = np.concatenate([line.y for line in lines])
    low, high = limits or (every.min(), every.max())
    if math.isclose(low, high, rel_tol=1e-6):
        low, high = low - max(abs(low), 1) / 2, high + max(abs(high), 1) / 2
    first, last = (0, span) if span else (1, max(line.x[-1] for line in lines))
    left, right, top, bottom = 52, width - 14, 10, 160

    def place_x(x: np.ndarray) -> np.ndarray:
        return np.interp(x, (first - 0.2, last + 0.2), (left, right))

    def place_y(y: np.ndarray) -> np.ndarray:
        return np.interp(y, (low, high), (bottom, top))

    parts = [_text((left + right) / 2, bottom + 32, across)]
    for tick, y in zip(ticks := _ticks(low, high), place_y(ticks), strict=True):
        parts.append(f'<path d="M{left} {y:.1f}H{right}" stroke="#e2e6eb"/>')
        parts.append(_text(left - 5, y + 4, f"{tick:g}", "end"))
    for tick, x in zip(ticks := _ticks(first, last, least_step=1), place_x(ticks), strict=True):
        parts.append(_text(x, bottom + 16, f"{tick:g}"))
    stride = math.ceil(len(every) / MOST_POINTS)
    for line in lines:
        shown = np.append(np.arange(0, len(line.x) - 1, stride), -1)
        points = list(zip(place_x(line.x[shown]), place_y(line.y[shown]), strict=True))
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        parts.append(f'<polyline points="{path}" stroke="{line.colour}"/>')
        if len(every) <= 2 * MOST_CELLS or len(points) == 1:
            dot = '<circle cx="{:.1f}" cy="{:.1f}" r="2.4" fill="{}"/>'
            parts += [dot.format(x, y, line.colour) for x, y in points]
    return _svg(width, bottom + 40, parts, f"line chart over {across}")


def stacked_bar(amounts: Sequence[float], width: int = 1000) -> str:
    widths = np.array(amounts) * width / (sum(amounts) or 1)
    parts = [
        f'<rect x="{end - part:.1f}" width="{part:.1f}" height="26" fill="{colour}"/>'
        for part, end, colour in zip(widths, widths.cumsum(), COLOURS, strict=False)
    ]
    return _svg(width, 26, parts, "shares of the whole")


def _ticks(low: float, high: float, least_step: float = 0) -> np.ndarray:
    """At most six round numbers in a range."""
    rough = max((high - low) / 5, least_step)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)


def _text(x: float, y: float, text: str, anchor: str = "middle", turned: bool = False) -> str:
    place = f"translate({x:.0f} {y:.0f})" + (" rotate(-90)" if turned else "")
    return f'<text transform="{place}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(width: int, height: int, parts: list[str], description: str) -> str:
    return (
        f'<svg width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" '
        f'aria-label="{escape(description)}">{"".join(parts)}</svg>'
    )
