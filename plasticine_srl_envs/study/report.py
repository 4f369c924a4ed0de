"""A study's report: one HTML page that stands alone, with its tables as CSV and its figures as PNG beside it."""

import base64
import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import imageio.v3 as imageio
import jinja2
import numpy as np

from ..storage import files
from ..support.reporting import duration
from ..tasks.names import EPISODE_STEPS
from . import findings, pictures, published
from .findings import Row, Spread
from .graph import Job
from .pictures import Panel
from .plan import Plan
from .sizes import NOTES, PRESETS


def write_report(folder: Path, plans: Sequence[Plan], failures: Mapping[str, str], times: Mapping[str, float]) -> None:
    """Of whatever has finished. What has not is marked as missing."""
    for stale in (*folder.glob("figure-*.png"), folder / "ablations.csv"):
        stale.unlink(missing_ok=True)
    for rows in (findings.table, findings.metrics, findings.returns):
        _write_csv(folder / f"{rows.__name__}.csv", [row for plan in plans for row in rows(plan)])
    _write_csv(folder / "times.csv", [{"job": name, "seconds": round(value, 1)} for name, value in times.items()])
    ablated, ablations = plans[0], None
    if ablated.has_ablations:
        _write_csv(folder / "ablations.csv", listed := list(findings.ablations(ablated)))
        ablations = {"rows": listed, "figure": _ablation_figure(folder, ablated)}
    tasks = [
        {
            "name": plan.task.file.name,
            "env": plan.recipe.env,
            "claim": findings.central_claim(plan),
            "returns_compare": findings.returns_compare(plan),
            "rows": list(findings.table(plan)),
            "curves": _curves(folder, plan),
            "key_frames": _key_frames(folder, plan),
        }
        for plan in plans
    ]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"number": findings.number, "style": findings.style}
    environment.filters["inline"] = lambda path: "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
    page = environment.from_string((resources.files(__package__) / "report.html").read_text("utf-8")).render(
        tasks=tasks,
        ablations=ablations,
        sizes=ablated.sizes,
        paper=PRESETS["paper"],
        notes=NOTES,
        last=published.LAST_EPISODES,
        wall=duration(times["wall"]),
        failures=failures,
    )
    files.write_bytes(folder / "index.html", page.encode())


def _cells(row: Row) -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, Spread):
            yield from {
                name: value.mean,
                f"{name}_deviation": value.deviation,
                f"{name}_seeds": len(value.values),
            }.items()
        elif isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            yield name, f"'{value}"  # Or a spreadsheet would take a task's name for a formula.
        else:
            yield name, value


def _write_csv(path: Path, rows: Iterable[Row]) -> None:
    flat, text = [dict(_cells(row)) for row in rows], io.StringIO()
    writer = csv.DictWriter(text, list(flat[0]) if flat else [], lineterminator="\n")
    writer.writeheader()
    writer.writerows(flat)
    files.write_bytes(path, text.getvalue().encode())


def _returns(title: str, policies: Mapping[str, Sequence[Job]]) -> Panel:
    found = {name: findings.results(jobs) for name, jobs in policies.items()}
    random = next((seeds[0]["random_return"] for seeds in found.values() if seeds), None)
    return Panel(title, {name: [seed["returns"] for seed in seeds] for name, seeds in found.items()}, random)


def _titled(plan: Plan, agent: str) -> dict[str, list[Job]]:
    titles = [entry.title for entry in plan.entries]
    return {
        entry.title if titles.count(entry.title) == 1 else entry.name: plan.curves[agent][entry.name]
        for entry in plan.entries
        if entry.policies
    }


def _curves(folder: Path, plan: Plan) -> Path:
    panels = [_returns(f"{agent.upper()} on {plan.task.file.name}", _titled(plan, agent)) for agent in plan.curves]
    pictures.write_panels(path := folder / f"figure-curves-{plan.folder.name}.png", panels)
    return path


def _key_frames(folder: Path, plan: Plan) -> Path | None:
    strips = {title: first.folder / "key-frames.png" for title, (first, *_) in _titled(plan, "mbpo").items()}
    rows = {
        title: np.hsplit(imageio.imread(strip), pictures.KEY_FRAMES)
        for title, strip in strips.items()
        if strip.exists()
    }
    if not rows:
        return None
    columns = [f"Step {step}" for step in pictures.key_steps(EPISODE_STEPS + 1)]
    pictures.write_rows(path := folder / f"figure-key-frames-{plan.folder.name}.png", rows, columns, side=1.7)
    return path


def _ablation_figure(folder: Path, plan: Plan) -> Path:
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
