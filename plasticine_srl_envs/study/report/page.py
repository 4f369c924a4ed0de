"""A study's report: one HTML page that stands alone, with its tables as CSV and its figures as PNG beside it."""

import base64
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

import jinja2

from ...storage import files, runs
from ...support.reporting import duration
from ..scheduling.plan import Plan
from ..scheduling.sizes import NOTES, PRESETS
from . import figures, findings, published, tables

#: What every report has, beside its figures.
FILES = ("index.html", "table.csv", "metrics.csv", "returns.csv", "times.csv")


def write_report(folder: Path, plans: Sequence[Plan], failures: Mapping[str, str], times: Mapping[str, float]) -> None:
    """Of whatever has finished. What has not is marked as missing."""
    for stale in (*folder.glob("figure-*.png"), folder / "ablations.csv"):
        runs.remove(stale)
    for rows in (findings.table, findings.metrics, findings.returns):
        tables.write_csv(folder / f"{rows.__name__}.csv", [row for plan in plans for row in rows(plan)])
    tables.write_csv(folder / "times.csv", [{"job": name, "seconds": round(value, 1)} for name, value in times.items()])
    ablated, ablations = plans[0], None
    if ablated.has_ablations:
        tables.write_csv(folder / "ablations.csv", listed := list(findings.ablations(ablated)))
        ablations = {"rows": listed, "figure": figures.ablations(folder, ablated)}
    tasks = [
        {
            "name": plan.task.file.name,
            "env": plan.recipe.env,
            "varies": plan.task.varies,
            "claim": findings.central_claim(plan),
            "returns_compare": findings.returns_compare(plan),
            "rows": list(findings.table(plan)),
            "curves": figures.curves(folder, plan),
            "key_frames": figures.key_frames(folder, plan),
        }
        for plan in plans
    ]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"number": findings.number, "style": findings.style}
    environment.filters["inline"] = lambda path: "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
    page = environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8")).render(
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
