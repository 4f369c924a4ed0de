"""Draws each task, and writes the gallery of docs/tasks.md."""

import gymnasium as gym
from common import DOCS, publish, table

from plasticine_srl_envs.study.pictures import write_image
from plasticine_srl_envs.tasks.names import TASKS

rows = []
for name in TASKS:
    env = gym.make(f"Plasticine{name}-v0", render_mode="rgb_array", camera={"width": 300, "height": 300})
    env.reset()
    write_image(DOCS / (picture := f"images/{name.lower()}.png"), env.render())
    task = env.unwrapped.task
    goal = task.file.path.read_text().splitlines()[0].removeprefix("# ")
    moving = [tool for tool in task.simulator.tools if tool.action_scale]
    scales = ", ".join(f"{scale:.3g}" for scale in moving[0].action_scale)
    material = task.scene.material
    facts = [
        f"**{name}.** {goal}",
        f"Actions: {task.action_size}, for {len(moving)} × {type(moving[0]).__name__.lower()}, scaled by {scales}",
        f"Observation: `points` (n, 3) and `tools` ({task.tools_size},)",
        f"Loss at the start: {task.loss(task.reset()).total.item():.1f}, which bounds each step's reward",
        f"Yield stress {material.yield_stress:g}, floor friction {task.scene.floor_friction:g}",
    ]
    rows.append((f"![{name}]({picture})", "<br>".join(facts)))
publish("tasks.md", "gallery", table(["", ""], rows))
