"""The CUDA path against the CPU's. Taichi has one device in a process, so the GPU's half runs in another."""

import gymnasium as gym
import pytest
import torch
import yaml
from support import advance, like, push, python, varying

from plasticine_srl_envs.agents import MBPO
from plasticine_srl_envs.pointcloud.chamfer import chamfer
from plasticine_srl_envs.storage import runs
from plasticine_srl_envs.tasks.task import Task
from plasticine_srl_envs.wrappers import CameraObservation, DiffSRLObservation, KeypointObservation

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def episodes(device, name, batch, n, dtype):
    task = Task(name, n_particles=n, dtype=dtype, device=device)
    actions, friction = push(task, 10, batch).requires_grad_(), torch.ones(batch, requires_grad=True)
    state = advance(task, actions, task.reset(batch, generator=0, material={"floor_friction": friction}))
    task.reward(state).sum().backward()
    return [state.points, state.velocities, state.tools, task.reward(state), actions.grad, friction.grad]


def observations(device):
    env = gym.make("PlasticineRope-v0", n_particles=2000, dtype="float64", device=device, render_mode="rgb_array")
    wrapped, _ = DiffSRLObservation(env), env.reset()
    observation = [env.step(action[0])[0] for action in push(env.unwrapped.task, 10)][-1]
    seen = CameraObservation(env).observation(observation)["points"]  # One particle more would shift their order.
    return [seen.mean(0), seen.std(0), wrapped.observation(observation), env.render()]


def distances(device):
    a, b = (like(torch.zeros(3, n, 3), n).to(device).requires_grad_() for n in (5000, 3000))
    chamfer(a, b).sum().backward()
    return [chamfer(a, b), a.grad, b.grad]


def learning(device):
    env = KeypointObservation(gym.make("PlasticineRandomShape-v0", dtype="float64", device=device))
    agent = MBPO(env, seed=0, batch=2).learn(3)
    return [agent.returns, agent.evaluate(4).infos["progress"]]


#: The relative error that each may have. The batches give an env many workers, one, and a turn after another env.
CASES = {
    "episodes(device, 'Rope', 1, 3000, 'float64')": 1e-6,
    "episodes(device, 'Rope', 2, 3000, 'float32')": 1e-3,
    "episodes(device, 'Chopsticks', 3, 500, 'float64')": 1e-6,
    "episodes(device, 'RandomRope', 600, 256, 'float64')": 1e-6,
    "observations(device)": 1e-2,
    "distances(device)": 1e-6,
    "learning(device)": 1e-6,
}


def results(case, device):
    return [torch.as_tensor(each).detach().cpu().double() for each in eval(case, globals(), {"device": device})]


@pytest.mark.parametrize("case", CASES)
def test_cuda_gives_the_results_of_the_cpu(case, tmp_path):
    code = "import sys, test_cuda, torch; torch.save(test_cuda.results(sys.argv[1], 'cuda'), sys.argv[2])"
    python(code, case, tmp_path / "cuda.pt")
    pairs = zip(torch.load(tmp_path / "cuda.pt"), results(case, "cpu"), strict=True)
    errors = [float((found - expected).norm() / expected.norm()) for found, expected in pairs]
    print(case, errors)
    assert all(error < CASES[case] for error in errors)


@pytest.mark.parametrize(
    "lines",
    [
        ["td3 TASK --encoder keypoints --episodes 3 --random-steps 4 --out OUT", "play OUT --out a.gif"],
        ["mbpo TASK --cameras 2 --episodes 2 --batch 2 --out OUT", "play OUT --out a.gif"],
        ["optimize TASK --episodes 3 --out OUT"],
        [
            "collect TASK --windows 150 --iterations 5 --out data",
            "train data --pretraining-epochs 1 --epochs 1 --horizon 1 --out encoder",
            "evaluate data --encoder encoder --windows 2 --horizon 2 --out metrics",
            "mbpo TASK --encoder encoder --episodes 1 --batch 2 --out OUT",
        ],
    ],
    ids=lambda lines: lines[0].split()[0],
)
def test_the_verbs_run_on_cuda(lines, tmp_path):
    (tmp_path / "task.yaml").write_text(yaml.safe_dump(varying(episode_steps=17), sort_keys=False))
    code = """
        import os, sys
        from plasticine_srl_envs import cli
        os.chdir(sys.argv[1])
        for line in sys.argv[2:]:
            cli.main([*line.replace("TASK", "task.yaml").split(), "--device", "cuda"])
    """
    python(code, tmp_path, *lines)
    assert -1 < runs.results(tmp_path / "OUT")["progress"] <= 1
