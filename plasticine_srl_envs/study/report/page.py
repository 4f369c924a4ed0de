"""A study's report: one HTML page that stands alone, with its tables as CSV and its figures as PNG beside it."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ...storage import files, runs
from ...support.reporting import duration
from ..scheduling.paper import PaperPlan
from ..scheduling.plan import Plan
from ..scheduling.ranking import RankingPlan
from ..scheduling.sizes import NOTES, PRESETS
from . import figures, findings, published, standings, tables

#: What a report may have, beside its figures.
FILES = ("index.html", *(f"{name}.csv" for name in ("ranking", "table", "ablations", "metrics", "returns", "times")))


def write_report(folder: Path, plans: Sequence[Plan], failures: Mapping[str, str], times: Mapping[str, float]) -> None:
    """Of whatever has finished. What has not is marked as missing."""
    for stale in (*folder.glob("figure-*.png"), *(folder / name for name in FILES[1:])):
        runs.remove(stale)
    tables.write_csv(folder / "returns.csv", [row for plan in plans for row in findings.returns(plan)])
    tables.write_csv(folder / "times.csv", [{"job": name, "seconds": round(value, 1)} for name, value in times.items()])
    ranked, fixed = [p for p in plans if isinstance(p, RankingPlan)], [p for p in plans if isinstance(p, PaperPlan)]
    sizes = plans[0].sizes
    shown = (sizes.of_ranking if ranked else {}) | (sizes.of_paper if fixed else {})
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"number": findings.number, "style": findings.style, "table": standings.table}
    environment.filters["inline"] = lambda path: "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
    page = environment.get_template("page.html").render(
        names=[plan.task.file.name for plan in plans],
        ranking=_ranking(folder, ranked) if ranked else None,
        experiments=_experiments(folder, fixed) if fixed else None,
        sizes=sizes,
        paper=PRESETS["paper"],
        notes={name: NOTES[name] for name in shown},
        last=published.LAST_EPISODES,
        wall=duration(times["wall"]),
        failures=failures,
    )
    files.write_bytes(folder / "index.html", page.encode())


def _ranking(folder: Path, plans: Sequence[RankingPlan]) -> dict[str, Any]:
    rankings = standings.rankings(plans)
    tables.write_csv(folder / "ranking.csv", standings.rows(rankings))
    return {
        "measures": rankings,
        "figure": figures.ranking(folder, rankings),
        "curves": {plan.task.file.name: figures.curves(folder, plan) for plan in plans},
        "uses_shipped": any(plan.uses_shipped for plan in plans),
    }


def _experiments(folder: Path, plans: Sequence[PaperPlan]) -> dict[str, Any]:
    for rows in (findings.table, findings.metrics):
        tables.write_csv(folder / f"{rows.__name__}.csv", [row for plan in plans for row in rows(plan)])
    ablations = None
    if plans[0].has_ablations:
        tables.write_csv(folder / "ablations.csv", listed := list(findings.ablations(plans[0])))
        ablations = {"rows": listed, "figure": figures.ablations(folder, plans[0])}
    tasks = [
        {
            "name": plan.task.file.name,
            "env": plan.recipe.env,
            "claim": findings.central_claim(plan),
            "returns_compare": findings.returns_compare(plan),
            "rows": list(findings.table(plan)),
            "curves": figures.curves(folder, plan),
            "key_frames": figures.key_frames(folder, plan),
        }
        for plan in plans
    ]
    return {"tasks": tasks, "ablations": ablations}
