"""What the benchmarks share."""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from plasticine_srl_envs.storage import files, runs
from plasticine_srl_envs.study.scheduling import graph, workers
from plasticine_srl_envs.support import threads

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"


def output_of(*command, env=None):
    """The last line that a command prints."""
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=env).stdout.splitlines()[-1]


def yardstick():
    """Y, in milliseconds."""
    return float(output_of(sys.executable, HERE / "yardstick.py"))


def milliseconds(function, repeats=7):
    """The median, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def working_actions(task):
    """An episode's actions (50, action) that keep the tools in the material."""
    if strokes := task.scene.target.actions:
        return np.array([stroke.action for stroke in strokes for _ in range(stroke.steps)], np.float32)
    if task.file.name == "Rope":  # Bends the rope around the pillar.
        return np.array([[0.2, 0, -0.8, -0.45, 0, -0.8]] * 50, np.float32)
    return np.tile(np.float32([0, 0.3, 0.1]), (50, task.action_size // 3))


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(page, name, text):
    """Print the text, and put it between a page's `<!-- name -->` and `<!-- /name -->`."""
    print(text, flush=True)
    path, pattern = DOCS / page, f"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)"
    content, found = re.subn(pattern, lambda _: text + "\n", path.read_text(encoding="utf-8"))
    assert found, f"{path} has no place for {name}"
    path.write_text(content, encoding="utf-8")


def run_jobs(jobs):
    """The unfinished ones, a core each."""
    with workers.LocalWorkers() as executor:
        outcomes = [outcome for outcome in graph.run(jobs, executor, threads.cores()) if outcome]
    if errors := [f"{outcome.job.folder.name}: {outcome.error}" for outcome in outcomes if outcome.error]:
        sys.exit("\n".join(errors))


def _recorded(path):
    return json.loads(path.read_bytes()) if path.exists() else {}


def record(path, jobs):
    """What the jobs reported, a line each. One that is running again keeps its earlier line."""
    earlier = _recorded(path)
    found = {job.name: results for job in jobs if (results := runs.results(job.folder) or earlier.get(job.name))}
    rounded = json.loads(json.dumps(found), parse_float=lambda text: float(f"{float(text):.6g}"))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(results)}" for name, results in rounded.items())
    files.write_bytes(path, f"{{\n{lines}\n}}\n".encode())


def restore(path, jobs):
    """Mark the recorded jobs as finished, but for those whose files an unfinished job needs."""
    recorded, needed = _recorded(path), set()
    for job in reversed(jobs):
        if job.finished:
            continue
        if job.name in recorded and job.folder not in needed:
            files.write_json(job.folder / "results.json", recorded[job.name])
        else:
            needed.update(job.needs)
