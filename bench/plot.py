"""Latency against size on logarithmic axes, as one small SVG with a panel for each graph."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

Point = tuple[float, float]

COLOURS = {
    "eager": "#999",
    "CUDA graph": "#e69f00",
    "torch.compile": "#cc3311",
    "pliant": "#0072b2",
}
COLUMNS, WIDTH, HEIGHT, LEGEND_HEIGHT = 3, 290, 210, 30
LEFT, RIGHT, TOP, BOTTOM = 48, WIDTH - 14, 24, HEIGHT - 40


@dataclass(frozen=True)
class Panel:
    title: str
    axis: str
    lines: dict[str, list[Point]]
    """By the names in COLOURS."""
    dots: list[Point]
    """pliant's first calls at new shapes."""

    def points(self) -> list[Point]:
        return self.dots + [point for line in self.lines.values() for point in line]


class _Scale:
    def __init__(self, values: tuple[float, ...], start: int, end: int) -> None:
        self.low, self.high = min(values) / 1.5, max(values) * 1.5
        self.start, self.end = start, end

    def __call__(self, value: float) -> int:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start))

    def ticks(self) -> list[float]:
        steps = (1,) if self.high > 100 * self.low else (1, 2, 5)
        every = (step * 10.0**power for power in range(-3, 10) for step in steps)
        return [tick for tick in every if self.low <= tick <= self.high]


def _text(x: int, y: int, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def _tick_text(value: float) -> str:
    return (
        f"{value / 1e6:g}M"
        if value >= 1e6
        else f"{value / 1e3:g}k"
        if value >= 1e4
        else f"{value:g}"
    )


def _marks(points: list[Point], colour: str, width: int, opacity: float = 1) -> str:
    path = "".join(f"M{x} {y}h0" for x, y in points)
    return (
        f'<path d="{path}" stroke="{colour}" stroke-width="{width}" stroke-linecap="round"'
        f' opacity="{opacity}"/>'
    )


def _panel(panel: Panel) -> Iterator[str]:
    sizes, times = zip(*panel.points(), strict=True)
    x, y = _Scale(sizes, LEFT, RIGHT), _Scale(times, BOTTOM, TOP)
    grid = [f"M{x(tick)} {TOP}V{BOTTOM}" for tick in x.ticks()]
    grid += [f"M{LEFT} {y(tick)}H{RIGHT}" for tick in y.ticks()]
    yield f'<path d="{"".join(grid)}" stroke="#e4e4e4"/>'
    yield f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" stroke="#555" fill="none"/>'
    yield from (_text(x(tick), BOTTOM + 14, _tick_text(tick)) for tick in x.ticks())
    yield from (_text(LEFT - 5, y(tick) + 4, _tick_text(tick), "end") for tick in y.ticks())
    yield _text(LEFT - 5, TOP - 8, "ms", "end")
    yield _text((LEFT + RIGHT) // 2, TOP - 8, f'<tspan font-weight="bold">{panel.title}</tspan>')
    yield _text((LEFT + RIGHT) // 2, BOTTOM + 29, panel.axis)
    yield _marks([(x(size), y(ms)) for size, ms in panel.dots], COLOURS["pliant"], 3, 0.4)
    for name, line in panel.lines.items():
        placed: list[Point] = [(x(size), y(ms)) for size, ms in line]
        corners = " ".join(f"{a},{b}" for a, b in placed)
        yield f'<polyline points="{corners}" stroke="{COLOURS[name]}" fill="none"/>'
        yield _marks(placed, COLOURS[name], 6)


def _legend() -> Iterator[str]:
    for k, (name, colour) in enumerate(COLOURS.items()):
        yield _marks([(LEFT + 120 * k, 14)], colour, 6)
        yield _text(LEFT + 120 * k + 8, 18, name, "start")
    left = LEFT + 120 * len(COLOURS)
    yield _marks([(left, 14)], COLOURS["pliant"], 3, 0.4)
    yield _text(left + 8, 18, "pliant's first call at a new shape", "start")


def draw(panels: list[Panel]) -> str:
    panels = [panel for panel in panels if panel.points()]
    width, height = COLUMNS * WIDTH, LEGEND_HEIGHT + math.ceil(len(panels) / COLUMNS) * HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="sans-serif" font-size="11">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        *_legend(),
    ]
    for k, panel in enumerate(panels):
        left, top = k % COLUMNS * WIDTH, LEGEND_HEIGHT + k // COLUMNS * HEIGHT
        parts += [f'<g transform="translate({left} {top})">', *_panel(panel), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
