"""The unit Y of docs/performance.md: one step of a textbook Taichi MPM on one thread, in milliseconds.

Run it right before or after a timing and quote the ratio; absolute times drift between machines.
Rope-sized work: 10,000 particles, 64^3 dense grid, 19 substeps, SVD, atomics, float32.
"""

import os
import statistics
import time

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"

import numpy as np
import taichi as ti

ti.init(arch=ti.cpu, cpu_max_num_threads=1)

PARTICLES, GRID, SUBSTEPS, DT = 10_000, 64, 19, 1e-4
MASS, MU, LAMBDA, YIELD = 2.0**-14, 5e3 / 2.4, 5e3 * 0.2 / 0.72, 50.0

x, v = (ti.Vector.field(3, float, PARTICLES) for _ in range(2))
C, F = (ti.Matrix.field(3, 3, float, PARTICLES) for _ in range(2))
node_v, node_m = ti.Vector.field(3, float, (GRID,) * 3), ti.field(float, (GRID,) * 3)


@ti.func
def stencil(position):
    base = int(position * GRID - 0.5)
    f = position * GRID - base
    return base, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])


@ti.kernel
def substep():
    for i in ti.grouped(node_m):
        node_m[i], node_v[i] = 0, 0
    for p in x:
        eye = ti.Matrix.identity(float, 3)
        trial = (eye + DT * C[p]) @ F[p]
        U, S, V = ti.svd(trial)
        strain = ti.log(ti.max(ti.Vector([S[0, 0], S[1, 1], S[2, 2]]), 0.05))
        shear = strain - strain.sum() / 3
        excess = 1 - YIELD / (2 * MU) / shear.norm(1e-8)
        if excess > 0:
            s = ti.exp(strain - excess * shear)
            trial = U @ ti.Matrix([[s[0], 0, 0], [0, s[1], 0], [0, 0, s[2]]]) @ V.transpose()
        F[p] = trial
        J = trial.determinant()
        stress = 2 * MU * (trial - U @ V.transpose()) @ trial.transpose() + eye * LAMBDA * J * (J - 1)
        affine = MASS * (C[p] - 4 * DT * GRID**2 * stress)
        base, f, w = stencil(x[p])
        for o in ti.static(ti.grouped(ti.ndrange(3, 3, 3))):
            weight = w[o[0], 0] * w[o[1], 1] * w[o[2], 2]
            node_v[base + o] += weight * (MASS * v[p] + affine @ (o - f) / GRID)
            node_m[base + o] += weight * MASS
    for i in ti.grouped(node_m):
        if node_m[i] > 1e-12:
            u = node_v[i] / node_m[i] - ti.Vector([0, 30 * DT, 0])
            if i[1] < 3 and u[1] < 0:
                u[1] = 0
            node_v[i] = u
    for p in x:
        base, f, w = stencil(x[p])
        velocity, gradient = ti.Vector.zero(float, 3), ti.Matrix.zero(float, 3, 3)
        for o in ti.static(ti.grouped(ti.ndrange(3, 3, 3))):
            u = w[o[0], 0] * w[o[1], 1] * w[o[2], 2] * node_v[base + o]
            velocity += u
            gradient += 4 * GRID * u.outer_product(o - f)
        v[p], C[p] = velocity, gradient
        x[p] += DT * velocity


def step_ms() -> float:
    start = time.perf_counter()
    for _ in range(SUBSTEPS):
        substep()
    return (time.perf_counter() - start) * 1e3


if __name__ == "__main__":
    bar = (np.random.default_rng(0).random((PARTICLES, 3)) - 0.5) * [0.6, 0.06, 0.06] + [0.5, 0.05, 0.73]
    x.from_numpy(bar.astype(np.float32))
    F.from_numpy(np.tile(np.eye(3, dtype=np.float32), (PARTICLES, 1, 1)))
    step_ms()
    print(f"{statistics.median(step_ms() for _ in range(9)):.1f}")
