"""Videos, strips of key frames, and learning curves."""

import importlib.util
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..envs.episodes import METADATA
from ..storage import files


def check_video(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise ValueError(f"A video's name must end in .gif or .mp4, and {path} does not.")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise ValueError("Writing MP4 needs another package: pip install imageio-ffmpeg. A .gif needs none.")


def write_video(path: Path, frames: Sequence[np.ndarray]) -> None:
    rate, kind = METADATA["render_fps"], path.suffix.lower()
    options = {"fps": rate} if kind == ".mp4" else {"loop": 0, "duration": [1000 / rate] * (len(frames) - 1) + [1000]}
    files.write_bytes(path, imageio.imwrite("<bytes>", np.stack(frames), extension=kind, **options))


def key_frames(frames: Sequence[np.ndarray], count: int = 6) -> np.ndarray:
    return np.hstack([frames[index] for index in np.linspace(0, len(frames) - 1, count).round().astype(int)])


def write_image(path: Path, image: np.ndarray) -> None:
    files.write_bytes(path, imageio.imwrite("<bytes>", image, extension=".png"))


def _write_figure(path: Path, figure: Figure) -> None:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    files.write_bytes(path, buffer.getbuffer())


def write_curves(path: Path, title: str, curves: Mapping[str, Sequence[float]], random: float | None = None) -> None:
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, returns in curves.items():
        axes.plot(range(1, len(returns) + 1), returns, label=name)
    if random is not None:
        axes.axhline(random, color="gray", linestyle="--", label="Random actions")
    axes.set(xlabel="Episode", ylabel="Return")
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    _write_figure(path, figure)


def write_rows(path: Path, rows: Mapping[str, Sequence[np.ndarray]], columns: Sequence[str]) -> None:
    """Frames in a labelled table."""
    figure = Figure((2.4 * len(columns), 2.45 * len(rows)), layout="constrained")
    table = figure.subplots(
        len(rows), len(columns), squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False}
    )
    for line, (name, frames) in zip(table, rows.items(), strict=True):
        line[0].set_ylabel(name)
        for axes, frame in zip(line, frames, strict=True):
            axes.imshow(frame)
    for axes, name in zip(table[0], columns, strict=True):
        axes.set_title(name)
    _write_figure(path, figure)
