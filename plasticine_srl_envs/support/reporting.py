"""A progress bar and a TensorBoard log for a long job."""

import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console

#: Each is told the file of every new log.
AFTER_NEW_LOG: list[Callable[[Path], None]] = []


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 3600:.1f} hours" if seconds >= 5400 else f"{seconds / 60:.0f} minutes"


def _new_log(logs: Path, done: int) -> Any:
    from torch.utils.tensorboard import SummaryWriter  # Slow to import, and only jobs need it.

    suffix = f".{secrets.token_hex(4)}"
    writer = SummaryWriter(str(logs), purge_step=done + 1 if done else None, filename_suffix=suffix)
    for path in logs.glob(f"*{suffix}"):
        for listener in AFTER_NEW_LOG:
            listener(path)
    return writer


class Reporter:
    """Use it in a `with`. The bar goes to stderr; the log goes to `tensorboard/` in the folder, if there is one."""

    def __init__(self, title: str, total: int, done: int = 0, folder: Path | None = None) -> None:
        self._done, self._shown = done, dict[str, float]()
        self._writer = folder and _new_log(folder / "tensorboard", done)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description:<12}", markup=False),
            progress.BarColumn(12),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.fields[values]}", markup=False),
            console=Console(stderr=True),
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(title, total=total, completed=done, values="")

    def __enter__(self) -> "Reporter":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()
        if self._writer:
            self._writer.close()

    def advance(self, **values: float) -> None:
        self._done += 1
        self.log(**values)

    def finish(self) -> None:
        """For a job that needed fewer rounds than it might have."""
        self._bar.update(self._task, total=self._done)

    def write(self, values: Mapping[str, float]) -> None:
        """To the log alone."""
        for name, value in values.items():
            if self._writer:
                self._writer.add_scalar(name, value, self._done)

    def log(self, **values: float) -> None:
        self.write(values)
        self._shown |= values
        text = "  ".join(f"{name} {value:.4g}" for name, value in self._shown.items() if value)
        self._bar.update(self._task, completed=self._done, values=text)
