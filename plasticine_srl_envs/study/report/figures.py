"""The report's figures. Each function writes one into a folder, and returns its path."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import imageio.v3 as imageio
import numpy as np

from .. import pictures
from ..pictures import Panel
from ..scheduling.graph import Job
from ..scheduling.paper import PaperPlan
from ..scheduling.plan import Plan
from ..scoring.stored import CONTROLS
from . import findings, standings


def _returns(title: str, policies: Mapping[str, Sequence[Job]]) -> Panel:
    found = {name: findings.results(jobs) for name, jobs in policies.items()}
    random = next((seeds[0]["random_return"] for seeds in found.values() if seeds), None)
    return Panel(title, {name: [seed["returns"] for seed in seeds] for name, seeds in found.items()}, random)


def _titled(plan: Plan, agent: str) -> dict[str, list[Job]]:
    return {entry.title: plan.curves[agent][entry.name] for entry in plan.entries if entry.policies}


def curves(folder: Path, plan: Plan) -> Path:
    panels = [_returns(f"{agent.upper()} on {plan.task.file.name}", _titled(plan, agent)) for agent in plan.curves]
    pictures.write_panels(path := folder / f"figure-curves-{plan.folder.name}.png", panels)
    return path


def ranking(folder: Path, rankings: Sequence[standings.Ranking]) -> Path:
    titles = standings.order(rankings)
    own = {name for each in rankings for name, entry in each.entries.items() if entry.code}
    kinds = {name: "own" if name in own else "control" if name in CONTROLS else "method" for name in titles}
    panels = {
        f"{each.title}: progress": [found.progress if (found := each.standings.get(name)) else None for name in titles]
        for each in rankings
    }
    title = "Means over the tasks, with 95% intervals. Controls are grey."
    figure = pictures.intervals(title, [(titles[name], kinds[name]) for name in titles], panels)
    pictures.write_figure(path := folder / "figure-ranking.png", figure)
    return path


def _frames(strip: Path) -> list[np.ndarray]:
    try:
        return np.hsplit(imageio.imread(strip, plugin="pillow"), pictures.KEY_FRAMES)
    except (OSError, ValueError, SyntaxError):
        raise ValueError(f"{strip} is damaged; delete it, and the study draws it again.") from None


def key_frames(folder: Path, plan: Plan) -> Path | None:
    firsts = {title: first for title, (first, *_) in _titled(plan, "mbpo").items() if first.finished}
    strips = {title: job.folder / "key-frames.png" for title, job in firsts.items()}
    rows = {title: _frames(strip) for title, strip in strips.items() if strip.exists()}
    if not rows:
        return None
    columns = [f"Step {step}" for step in pictures.key_steps(plan.task.episode_steps + 1)]
    pictures.write_rows(path := folder / f"figure-key-frames-{plan.folder.name}.png", rows, columns, side=1.7)
    return path


def ablations(folder: Path, plan: PaperPlan) -> Path:
    sweep = {k: findings.spread(jobs, "rollout_chamfer") for k, jobs in plan.horizons.items()}
    sweep = {k: found for k, found in sweep.items() if len(found.values) == found.planned}
    by_seed = list(zip(*(found.values for found in sweep.values()), strict=True))
    panels = [
        _returns("MBPO, by the particles seen", {f"{share}%": jobs for share, jobs in plan.shares.items()}),
        Panel(
            "DiffSRL, by its training horizon",
            {"DiffSRL": by_seed},
            None,
            list(sweep),
            "Horizon",
            "10-step rollout Chamfer",
        ),
        *(_returns(f"{agent.upper()}, by the regulator", policies) for agent, policies in plan.regulated.items()),
    ]
    pictures.write_panels(path := folder / "figure-ablations.png", panels)
    return path
