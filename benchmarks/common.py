"""What the benchmarks share."""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from plasticine_srl_envs.storage import files, runs
from plasticine_srl_envs.study.scheduling import graph, workers
from plasticine_srl_envs.support import threads

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"


def output_of(*command, env=None):
    """The last line that a command prints."""
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=env).stdout.splitlines()[-1]


def example_dough():
    """The task file, beside its shapes."""
    if not (folder := Path("runs/shapes")).exists():
        output_of(sys.executable, HERE.parent / "examples" / "dough.py", folder)
    return folder / "dough.yaml"


def yardstick():
    """Y, in milliseconds."""
    return float(output_of(sys.executable, HERE / "yardstick.py"))


def milliseconds(function, repeats=7, clock=time.perf_counter):
    """The median, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = clock()
        function()
        times.append(clock() - start)
    return 1e3 * statistics.median(times[1:])


def working_actions(task):
    """An episode's actions (steps, action) that keep the tools in the material."""
    if strokes := task.scene.target.actions:
        return np.array([stroke.action for stroke in strokes for _ in range(stroke.steps)], np.float32)
    if task.file.name == "Rope":  # Bends the rope around the pillar.
        return np.array([[0.2, 0, -0.8, -0.45, 0, -0.8]] * 50, np.float32)
    if task.varies:  # No fixed actions suit every start, so each tool heads for the middle of the material.
        tools = [tool for tool in task.scene.tools.values() if tool.tool.action_scale]
        toward = [
            (task.start_points.mean(0) - tool.position) / np.maximum(tool.tool.action_scale[:3], 1e-9) for tool in tools
        ]
        action = np.concatenate(
            [[*each, *[0] * (len(tool.tool.action_scale) - 3)] for each, tool in zip(toward, tools, strict=True)]
        )
        return np.tile(np.float32(action / task.episode_steps).clip(-1, 1), (task.episode_steps, 1))
    return np.tile(np.float32([0, 0.3, 0.1]), (50, task.action_size // 3))


def step_times(env, task=None, episodes=5, steps=None):
    """Milliseconds an env for each step of an episode: the median over episodes, after one to warm up."""
    actions, envs = working_actions(task or env.unwrapped.task)[:steps], getattr(env, "num_envs", None)
    times = np.zeros((episodes + 1, len(actions)))
    for row in times:
        env.reset()
        for step, action in enumerate(actions):
            action = np.tile(action, (envs, 1)) if envs else action
            start = time.perf_counter()
            env.step(action)
            row[step] = time.perf_counter() - start
    return 1e3 * np.median(times[1:], 0) / (envs or 1)


def with_gradient(task, state=None, steps=None):
    """An episode, the sum of its losses, and their gradient with respect to the actions."""
    state, loss = state or task.reset(), 0
    actions = torch.tensor(working_actions(task)[:steps, None], device=task.device).repeat(1, state.batch, 1)
    for action in actions.requires_grad_():
        state = task.step(state, action)
        loss = loss + task.loss(state).total.sum()
    loss.backward()
    return actions.grad.cpu()


def processor():
    name = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0].strip("\t :")
    return f"{name} with {torch.backends.cpu.get_cpu_capability().replace('512', '-512')}, {threads.cores()} cores"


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
