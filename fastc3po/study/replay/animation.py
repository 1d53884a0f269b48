"""An episode from above, as a GIF. Pillow draws it, so it needs no display and no GL."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from fastc3po.study.statistics import Floats
from fastc3po.study.text import printable
from fastc3po_envs import Task

WIDTH = 480
HEADER = 48
COLOURS = {  # in the order of drawing
    "hazards": "#b9c7f2",
    "goal": "#6fcf7c",
    "buttons": "#f2b544",
    "pillars": "#7d8597",
    "vases": "#4cc9d6",
    "push_box": "#d8c53f",
    "gremlins": "#9b5de5",
    "path": "#555555",
    "cost": "#e5202a",
    "agent": "#111111",
}

_FOOTER = 28
_SUPERSAMPLING = 2  # Pillow's shapes have no smooth edges of their own
_MAX_FRAMES = 250
_FRAME_MS, _LAST_FRAME_MS = 60, 2500
_SQUARE = ("vases", "push_box", "gremlins")
_AGENT_RADIUS = 0.1
_MARK_PIXELS = 3
_LEGEND = {"agent": "robot", "push_box": "box"}


@dataclass(frozen=True, eq=False)
class Trace:
    """An episode of T steps."""

    positions: dict[str, Floats]  # [T + 1, count, 2] for each kind of body, from the start
    rewards: Floats  # [T]
    costs: Floats  # [T]


def animate(trace: Trace, task: Task, title: str, penalty: float) -> bytes:
    palette = _palette()
    first, *rest = (
        frame.reduce(_SUPERSAMPLING).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in _Scene(trace, task, title, penalty).frames()
    )
    gif = io.BytesIO()
    durations = [_FRAME_MS] * len(rest) + [_LAST_FRAME_MS]
    first.save(gif, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return gif.getvalue()


def _palette() -> Image.Image:
    """One palette for all frames, so that the file need hold only what changes between them."""
    colours = np.array([ImageColor.getrgb(colour) for colour in COLOURS.values()])
    shades = [255 + (colours - 255) * strength for strength in (0, 0.25, 0.5, 0.75, 1)]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.unique(np.vstack(shades).astype(np.uint8), axis=0).tobytes())
    return palette


class _Scene:
    def __init__(self, trace: Trace, task: Task, title: str, penalty: float) -> None:
        self._trace, self._task, self._penalty = trace, task, penalty
        self._side = WIDTH * _SUPERSAMPLING
        font = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
        self._font = ImageFont.truetype(font, 13 * _SUPERSAMPLING)

        # There are no walls, so the view takes in wherever anything went.
        corners = [np.full(2, task.arena), np.full(2, -task.arena)]
        for kind, centres in trace.positions.items():
            points = centres.reshape(-1, 2)
            corners += [points.min(0) - self._size(kind), points.max(0) + self._size(kind)]
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)
        self._middle = (low + high) / 2
        self._pixels_per_metre = 0.96 * self._side / (high - low).max()
        self._path = self._pixels(trace.positions["agent"][:, 0])
        self._background = self._draw_background(title)

    def frames(self) -> Iterator[Image.Image]:
        steps = len(self._trace.costs)
        for step in np.linspace(0, steps, min(steps + 1, _MAX_FRAMES)).round().astype(int):
            frame = self._background.copy()
            self._draw_step(ImageDraw.Draw(frame), int(step))
            yield frame

    def _draw_background(self, title: str) -> Image.Image:
        height = (HEADER + WIDTH + _FOOTER) * _SUPERSAMPLING
        image = Image.new("RGB", (self._side, height), "white")
        pen = ImageDraw.Draw(image)
        title = printable(title)[:200]
        while self._font.getlength(title) > self._side - 16 * _SUPERSAMPLING:
            title = f"{title[:-2]}…"
        self._write(pen, 8, 14, title)
        left, row = 8.0, HEADER + WIDTH + _FOOTER // 2
        for kind in COLOURS:
            if kind in self._trace.positions or kind == "cost":
                _shape(pen, kind, np.array([left + 4, row]) * _SUPERSAMPLING, 4 * _SUPERSAMPLING)
                name = _LEGEND.get(kind, kind.removesuffix("s"))
                self._write(pen, left + 11, row, name)
                left += 18 + self._font.getlength(name) / _SUPERSAMPLING
        return image

    def _draw_step(self, pen: ImageDraw.ImageDraw, step: int) -> None:
        trace = self._trace
        for kind, colour in COLOURS.items():
            if kind == "path":
                pen.line(self._path[: step + 1].ravel().tolist(), colour, _SUPERSAMPLING)
            elif kind == "cost":
                for point in self._path[1 : step + 1][trace.costs[:step] > 0]:
                    _shape(pen, kind, point, _MARK_PIXELS * _SUPERSAMPLING)
            elif kind in trace.positions:
                for centre in self._pixels(trace.positions[kind][step]):
                    _shape(pen, kind, centre, self._size(kind) * self._pixels_per_metre)
        reward, cost = trace.rewards[:step].sum(), trace.costs[:step].sum()
        figures = f"step {step:,}   return {reward:.1f}   cost {cost:,.6g}"
        self._write(pen, 8, 34, f"{figures}   outcome {reward - self._penalty * cost:.1f}")

    def _size(self, kind: str) -> float:
        if kind == "goal" and self._task.goal == "button":
            return 2 * self._task.size_of("buttons")  # a halo around the button to press
        return _AGENT_RADIUS if kind == "agent" else self._task.size_of(kind)

    def _pixels(self, points: Floats) -> Floats:
        """[N, 2] in metres, with y upwards, as pixels."""
        centre = np.array([WIDTH / 2, HEADER + WIDTH / 2]) * _SUPERSAMPLING
        return centre + (points - self._middle) * [1, -1] * self._pixels_per_metre

    def _write(self, pen: ImageDraw.ImageDraw, left: float, middle: float, text: str) -> None:
        at = left * _SUPERSAMPLING, middle * _SUPERSAMPLING
        pen.text(at, text, COLOURS["agent"], self._font, anchor="lm")


def _shape(pen: ImageDraw.ImageDraw, kind: str, centre: Floats, half: float) -> None:
    draw = pen.rectangle if kind in _SQUARE else pen.ellipse
    draw([*(centre - half), *(centre + half)], COLOURS[kind])
