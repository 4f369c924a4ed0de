"""Against recordings of the original PlasticineLab. Those that need its targets run only where they are."""

import functools

import numpy as np
import plain_mpm
import pytest
import torch
from support import REFERENCE, ROOT, make

from plasticine_srl_envs.physics.simulator import State
from plasticine_srl_envs.tasks.task import Task

EPISODES = sorted((ROOT / "tests" / "recordings").glob("*.npz")) + sorted(REFERENCE.glob("episodes/*.npz"))
RECORDED = ("loss", "density_loss", "sdf_loss", "contact_loss", "iou", "incremental_iou")
#: The relative tolerance of the gradients to actions, where it is not the usual one.
TO_ACTIONS = {
    "chopsticks_v1_unturned": 5e-3,
    "chopsticks_v1_rest": 1e-3,
    "chopsticks_v1_mid": 1e-3,
    "rope_v1_rest": 1e-4,
}


@functools.cache
def target(task, variant):
    return np.load(REFERENCE / "targets.npz")[f"{task}3D-v{variant}"]


@pytest.mark.parametrize("path", EPISODES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_episode_replays(path):
    r = dict(np.load(path))
    task, variant, scored = str(r["task"]), int(r["variant"]), "reward" in r
    settings = {"variant": variant, "softness": float(r["softness"]), "particle_mass": 2**-14}
    env = make("", len(r["x0"]), target=target(task, variant) if scored else r["x0"], **settings | {"task": task})
    observation, info = env.reset(options={"points": r["x0"]})
    assert np.abs(observation["tools"] - r["tool_state"][0]).max() < 4e-7
    clouds = dict(zip(r["steps"], r["x"], strict=True))
    for step, action in enumerate(r["actions"]):
        observation, reward, _, _, info = env.step(action)
        assert np.abs(observation["tools"] - r["tool_state"][step + 1]).max() < 2e-6
        assert info["contact_loss"] == pytest.approx(r["contact_loss"][step], abs=1e-6)
        if step + 1 in clouds:
            assert np.linalg.norm(observation["points"] - clouds[step + 1], axis=1).mean() < 5e-6
        if scored:
            assert reward == pytest.approx(r["reward"][step], abs=6e-5)
            assert {key: info[key] for key in RECORDED} == pytest.approx(
                {key: r[key][step] for key in RECORDED}, abs=1e-4
            )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 2e-5), ("float32", 2e-4)])
@pytest.mark.parametrize("path", sorted(REFERENCE.glob("gradients/*.npz")), ids=lambda path: path.stem)
def test_gradients_match(path, dtype, tolerance):
    r = {key: torch.tensor(value) for key, value in np.load(path).items() if value.dtype.kind == "f"}
    name = path.stem.split("_")[0].capitalize()
    for index, form in enumerate(["hard", "soft"]):
        task = Task(name, 1, len(r["x"]), 2**-14, target(name, 1), contact_loss=form, dtype=dtype, device="cpu")
        x, actions = r["x"].clone().requires_grad_(), r["actions"].clone().requires_grad_()
        state, loss = State(x, r["v"], r["C"], plain_mpm.strain(r["F"]), r["tool_state"]).map(lambda f: f[None]), 0
        for action in actions:
            state = task.step(state, action[None])
            loss = loss + task.loss(state).total.sum()
        loss.backward()
        assert loss.item() == pytest.approx(r["loss"][index].item(), abs=8e-6)
        wanted = r["grad_actions"][index]
        assert (actions.grad - wanted).norm() < TO_ACTIONS.get(path.stem, 1e-5) * wanted.norm()
    assert (x.grad - r["grad_x_soft"]).norm() < tolerance * r["grad_x_soft"].norm()
