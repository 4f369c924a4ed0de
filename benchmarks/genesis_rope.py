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
STEP, PAD = 19e-4, 3 / 64
# Genesis has z up. Its time grows with the grid, so the grid is no larger than the steps timed need.
scene = gs.Scene(
    sim_options=gs.options.SimOptions(dt=STEP, substeps=19, gravity=(0, 0, -30), requires_grad=backward),
    mpm_options=gs.options.MPMOptions(
        lower_bound=(0.18 - PAD, 0.62 - PAD, -PAD),
        upper_bound=(0.82 + PAD, 0.78 + PAD, 0.09 + PAD),
        particle_size=0.006,
    ),
    show_viewer=False,
)
# Stresses and density are a thousand times ours, which gives the same motion at the density that Genesis expects.
clay = gs.materials.MPM.ElastoPlastic(E=5e6, nu=0.2, rho=1e3, von_mises_yield_stress=5e4, sampler="random")
rope = scene.add_entity(gs.morphs.Box(size=(0.6, 0.06, 0.06), pos=(0.5, 0.73, 0.031)), clay)
with tempfile.TemporaryDirectory() as folder:
    trimesh.creation.icosphere(2, 0.03).export(path := f"{folder}/sphere.obj")
    # Its softness is a length, in units of the tool's size. The pillar is left out, since the rope does not reach it.
    metal = gs.materials.Tool(friction=0.9, coup_softness=1 / 666 / 0.06, sdf_res=32)
    places = [(0.2213, 0.7907, 0.0161), (0.7813, 0.7907, 0.0161)]
    spheres = [scene.add_entity(gs.morphs.Mesh(file=path, scale=0.06, pos=place), metal) for place in places]
    scene.build()


def pin():
    """A core for each of the simulator's threads, which otherwise often share one."""
    cores, ids = sorted(os.sched_getaffinity(0)), sorted(map(int, os.listdir("/proc/self/task")))
    for index, thread in enumerate(ids[1:]):
        os.sched_setaffinity(thread, {cores[index % len(cores)]})


def episode(steps):
    scene.reset()
    start, before = time.perf_counter(), rope.get_particles_pos().clone()
    velocity, loss = torch.tensor([[0, -0.008 / STEP, 0]], requires_grad=backward), 0
    for _ in range(steps):
        for sphere in spheres:
            sphere.set_velocity(vel=velocity)
        scene.step()
        if backward:
            loss = loss + (rope.get_state().pos - 0.5).square().sum()
    moved = (rope.get_particles_pos() - before)[..., 1].min()
    if backward:
        loss.backward()
        if not velocity.grad.isfinite().all():
            print("Genesis's gradient is not finite.", file=sys.stderr)
    elapsed = time.perf_counter() - start
    assert -0.012 * steps < moved < -0.003 * steps, "The spheres do not push the rope as they should."
    return 1e3 * elapsed / steps


assert rope.n_particles == 10_000
episode(3)
times = [statistics.median(episode(3 if backward else 6) for _ in range(3))]
if threads > 1 and sys.platform == "linux":
    pin()
    times.append(statistics.median(episode(3 if backward else 6) for _ in range(3)))
print(min(times))
