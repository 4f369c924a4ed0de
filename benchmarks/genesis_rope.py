"""Rope with 10,000 particles in Genesis, in its own environment. Prints milliseconds a step.

python genesis_rope.py forward|backward THREADS
"""

import os
import statistics
import sys
import tempfile
import time

backward, threads = sys.argv[1] == "backward", int(sys.argv[2])
os.environ["QD_NUM_THREADS"] = str(threads)  # Genesis uses one core unless told otherwise.

import genesis as gs  # noqa: E402
import torch  # noqa: E402
import trimesh  # noqa: E402

gs.init(backend=gs.cpu, precision="32", performance_mode=True, logging_level="error")
torch.set_num_threads(1)
STEP, SUBSTEPS, STEPS, PAD, PUSH = 19e-4, 19, 3 if backward else 6, 3 / 64, 0.002
# Genesis has z up. Its time grows with the grid, so the grid is no larger than the steps timed need.
scene = gs.Scene(
    sim_options=gs.options.SimOptions(
        dt=STEP,
        substeps=SUBSTEPS,
        gravity=(0, 0, -30),
        requires_grad=backward,
        substeps_local=SUBSTEPS * (STEPS + 1) if backward else None,  # It keeps them all, and so recomputes none.
    ),
    mpm_options=gs.options.MPMOptions(
        lower_bound=(0.18 - PAD, 0.68 - PAD, -PAD),
        upper_bound=(0.82 + PAD, 0.77 + PAD, 0.08 + PAD),
        particle_size=0.006,
    ),
    show_viewer=False,
)
with tempfile.TemporaryDirectory() as folder:
    trimesh.creation.icosphere(2, 0.03).export(path := f"{folder}/sphere.obj")
    # Its softness is a length, in units of the tool's size, and it sizes a tool by the reciprocal of `scale`.
    # The pillar is left out, since the rope does not reach it.
    metal = gs.materials.Tool(friction=0.9, coup_softness=1 / 666 / 0.06, sdf_res=32)
    places = [(0.2213, 0.7907, 0.03), (0.7813, 0.7907, 0.03)]
    spheres = [scene.add_entity(gs.morphs.Mesh(file=path, scale=1 / 0.06, pos=place), metal) for place in places]
    clay = gs.materials.MPM.ElastoPlastic(E=5e3, nu=0.2, rho=1, von_mises_yield_stress=50, sampler="regular")
    rope = scene.add_entity(gs.morphs.Box(size=(0.6, 0.06, 0.06), pos=(0.5, 0.73, 0.031)), clay)
    scene.build()


def pin():
    """A core for each of the simulator's threads, which otherwise often share one."""
    cores, ids = sorted(os.sched_getaffinity(0)), sorted(map(int, os.listdir("/proc/self/task")))
    for index, thread in enumerate(ids[1:]):
        os.sched_setaffinity(thread, {cores[index % len(cores)]})


def episode():
    scene.reset()
    before, velocity = rope.get_particles_pos().clone(), torch.tensor([[0, -PUSH / STEP, 0]], requires_grad=backward)
    start = time.perf_counter()
    for _ in range(STEPS):
        for sphere in spheres:
            sphere.set_velocity(vel=velocity)
        scene.step()
    end = rope.get_state().pos
    moved = (end.detach() - before)[..., 1]
    if backward:
        (end - 0.5).square().sum().backward()
    elapsed = time.perf_counter() - start
    assert -2 * PUSH * STEPS < moved.min() < -PUSH * STEPS / 4 < moved.median(), (
        "The spheres do not push as they should."
    )
    assert not backward or 0 < velocity.grad.norm() < torch.inf, "The gradient is zero or not finite."
    return 1e3 * elapsed / STEPS


assert rope.n_particles == 10_000
episode()
times = [statistics.median(episode() for _ in range(3))]
if threads > 1 and sys.platform == "linux":
    pin()
    times.append(statistics.median(episode() for _ in range(3)))
print(min(times))
