"""Videos, strips of key frames, and learning curves."""

import contextlib
import importlib.util
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import imageio.v3 as imageio
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, PngImagePlugin

from ..envs.episodes import METADATA
from ..storage import files

KEY_FRAMES = 6
_SOFTWARE = "plasticine-srl-envs"
#: Of each kind of encoder.
_COLOURS = {"own": "C3", "method": "C0", "control": "gray"}


def check_video(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise ValueError(f"A video's name must end in .gif or .mp4, and {path} does not.")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise ValueError("Writing MP4 needs another package: pip install imageio-ffmpeg. A .gif needs none.")


def write_video(path: Path, frames: Sequence[np.ndarray]) -> None:
    rate, kind = METADATA["render_fps"], path.suffix.lower()
    options = {"fps": rate} if kind == ".mp4" else {"loop": 0, "duration": [1000 / rate] * (len(frames) - 1) + [1000]}
    files.write_bytes(path, imageio.imwrite("<bytes>", np.stack(frames), extension=kind, **options))


def key_steps(frames: int) -> list[int]:
    return np.linspace(0, frames - 1, KEY_FRAMES).round().astype(int).tolist()


def key_frames(frames: Sequence[np.ndarray]) -> np.ndarray:
    return np.hstack([frames[index] for index in key_steps(len(frames))])


def write_image(path: Path, image: np.ndarray) -> None:
    signature = PngImagePlugin.PngInfo()
    signature.add_text("Software", _SOFTWARE)
    files.write_bytes(path, imageio.imwrite("<bytes>", image, extension=".png", pnginfo=signature))


def is_ours(path: Path) -> bool:
    """Whether `write_image` wrote it."""
    with contextlib.suppress(OSError), Image.open(path) as image:
        return image.info.get("Software") == _SOFTWARE
    return False


def write_figure(path: Path, figure: Figure) -> None:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    files.write_bytes(path, buffer.getbuffer())


class Panel(NamedTuple):
    """`curves` are by name, each a curve for every seed. They run over episodes, unless `x` is given."""

    title: str
    curves: Mapping[str, Sequence[Sequence[float]]]
    random: float | None = None
    x: Sequence[int] | None = None
    x_label: str = "Episode"
    y_label: str = "Return"


def _draw(axes: Any, panel: Panel) -> None:
    lines, names = [], []
    for index, (name, seeds) in enumerate(panel.curves.items()):
        if len(seeds):
            mean, color = np.mean(seeds, 0), f"C{index}"
            x, style = panel.x or range(1, len(mean) + 1), "-" if index < 10 else ":"
            lines += axes.plot(x, mean, style, color=color, marker="o" if panel.x else None, linewidth=1.3)
            names.append(name)
            if len(seeds) > 1:
                deviation = np.std(seeds, 0, ddof=1)
                axes.fill_between(x, mean - deviation, mean + deviation, color=color, alpha=0.15, linewidth=0)
    if panel.random is not None:
        lines.append(axes.axhline(panel.random, color="gray", linestyle="--", linewidth=1))
        names.append("Random actions")
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    axes.set_title(panel.title, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    if panel.x:  # From zero, or a sweep that changes nothing would look like a trend.
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    if not lines:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "Missing", color="gray", ha="center", transform=axes.transAxes)
    else:
        axes.legend(
            lines, names, frameon=False, fontsize="small", ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.18)
        )


def write_panels(path: Path, panels: Sequence[Panel]) -> None:
    """Two to a row, each with the mean and the standard deviation over seeds."""
    columns, rows = min(2, len(panels)), -(-len(panels) // 2)
    figure = Figure((6 * columns, 4.4 * rows), layout="constrained")
    for index, panel in enumerate(panels, 1):
        _draw(figure.add_subplot(rows, columns, index), panel)
    write_figure(path, figure)


def write_curves(path: Path, title: str, curves: Mapping[str, Sequence[float]], random: float | None = None) -> None:
    write_panels(path, [Panel(title, {name: [returns] for name, returns in curves.items()}, random)])


def intervals(
    title: str, rows: Sequence[tuple[str, str]], panels: Mapping[str, Sequence[tuple[float, float, float] | None]]
) -> Figure:
    """Each row is an encoder's label and kind. Each panel has a mean and its interval for every row, or None."""
    figure = Figure((max(6, 4 * len(panels)), 1.2 + 0.26 * len(rows)), layout="constrained")
    table = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (label, values) in zip(table, panels.items(), strict=True):
        for place, ((_, kind), value) in enumerate(zip(rows, values, strict=True)):
            if value:
                axes.plot(value[1:], [place, place], color=_COLOURS[kind], linewidth=2)
                axes.plot(value[0], place, "o", color=_COLOURS[kind], markersize=5)
        axes.set_yticks(range(len(rows)), [name for name, _ in rows], parse_math=False)
        axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, parse_math=False)
    return figure


def write_rows(path: Path, rows: Mapping[str, Sequence[np.ndarray]], columns: Sequence[str], side: float = 2.4) -> None:
    """Frames in a labelled table."""
    figure = Figure((side * len(columns), side * len(rows) + 0.1), layout="constrained")
    table = figure.subplots(
        len(rows), len(columns), squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False}
    )
    for line, (name, frames) in zip(table, rows.items(), strict=True):
        line[0].set_ylabel(name)
        for axes, frame in zip(line, frames, strict=True):
            axes.imshow(frame)
    for axes, name in zip(table[0], columns, strict=True):
        axes.set_title(name)
    write_figure(path, figure)
