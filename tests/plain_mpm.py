"""The substep as a textbook has it: F, a real SVD and a dense grid, in PyTorch. It shares no code with ours."""

import itertools

import torch
from scipy.spatial.transform import Rotation

DT, GRID = 1e-4, 64
EYE = torch.eye(3, dtype=torch.float64)


def material(F, C, mu, lam, yield_stress):
    """The next F, and the stress."""
    F = (EYE + DT * C) @ F
    U, sigma, Vt = torch.linalg.svd(F)
    strain = sigma.clamp(min=0.05).log()
    shear = strain - strain.mean(-1, keepdim=True)
    size = (shear.square().sum(-1, keepdim=True) + 1e-8).sqrt()
    strain = strain - (1 - yield_stress / (2 * mu) / size).clamp(min=0) * shear
    F = U @ torch.diag_embed(strain.exp()) @ Vt
    J = torch.linalg.det(F)[:, None, None]
    return F, 2 * mu * (F - U @ Vt) @ F.mT + lam * J * (J - 1) * EYE


def sphere(radius):
    def shape(p):
        length = p.norm(dim=-1, keepdim=True)
        return length - radius, p / length

    return shape


def box(half_extents):
    def shape(p):
        excess = p.abs() - torch.tensor(half_extents, dtype=p.dtype)
        outside, (deepest, axis) = excess.clamp(min=0), excess.max(-1, keepdim=True)
        normal = torch.where(deepest > 0, outside / outside.norm(dim=-1, keepdim=True), EYE[axis[:, 0]])
        return outside.norm(dim=-1, keepdim=True) + deepest.clamp(max=0), normal * p.sign()

    return shape


def contact(u, nodes, shape, before, after, friction, softness):
    (p0, R0), (p1, R1) = before, after
    local = (nodes - p0) @ R0
    distance, normal = shape(local)
    normal = normal @ R0.T
    carried = (local @ R1.T + p1 - nodes) / DT
    k = (-distance * softness).exp().clamp(max=1)
    relative = u - carried
    approach = (relative * normal).sum(-1, keepdim=True)
    tangent = relative - approach.clamp(max=0) * normal
    speed = (tangent.square().sum(-1, keepdim=True) + 1e-8).sqrt()
    tangent = torch.where(approach < 0, tangent / speed * (speed + friction * approach).clamp(min=0), tangent)
    applies = (distance <= 0) | ((k > 0.1) & (softness > 0))
    return torch.where(applies, carried + (1 - k) * relative + k * tangent, u)


def stencil(x):
    """Each particle's 27 nodes, their weights, and where they lie from it."""
    offsets = torch.tensor(list(itertools.product(range(3), repeat=3)))
    base = (x * GRID - 0.5).long()
    f = x * GRID - base
    spline = torch.stack([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2], 1)
    w = (spline[:, offsets[:, 0], 0] * spline[:, offsets[:, 1], 1] * spline[:, offsets[:, 2], 2])[..., None]
    return base[:, None] + offsets, w, (offsets - f[:, None]) / GRID


def grid_mass(x):
    """Counted in particles."""
    nodes, w, _ = stencil(x)
    return x.new_zeros((GRID,) * 3).index_put(tuple(nodes.flatten(0, 1).T), w.flatten(), accumulate=True)


def step(x, v, C, F, tools, *, E, nu, yield_stress, gravity, floor_friction, softness):
    """19 substeps. Each tool is a dict of shape, position, rotation, friction, and a step's translation and turn."""
    mu, lam = E / (2 * (1 + nu)), E * nu / ((1 + nu) * (1 - 2 * nu))
    poses = [(tool["position"], tool["rotation"]) for tool in tools]
    for _ in range(19):
        F, stress = material(F, C, mu, lam, yield_stress)
        nodes, w, d = stencil(x)
        cells, index = nodes.flatten(0, 1).unique(dim=0, return_inverse=True)
        momentum = w * (v[:, None] + d @ (C - 4 * DT * GRID**2 * stress).mT)
        mass = x.new_zeros(len(cells), 1).index_add(0, index, w.flatten(0, 1))
        u = x.new_zeros(len(cells), 3).index_add(0, index, momentum.flatten(0, 1)) / mass + DT * x.new_tensor(gravity)
        for i, tool in enumerate(tools):
            turn = torch.from_numpy(Rotation.from_rotvec(tool["turn"].numpy() / 19).as_matrix())
            after = (poses[i][0] + tool["translation"] / 19, turn @ poses[i][1])
            u = contact(u, cells.double() / GRID, tool["shape"], poses[i], after, tool["friction"], softness)
            poses[i] = after
        for axis in range(3):
            low = (cells[:, axis] < 3) & (u[:, axis] < 0)
            if axis == 1:
                kept = 1 + floor_friction * u[:, 1] / (u[:, 0] ** 2 + u[:, 2] ** 2 + 1e-8).sqrt()
                u[low] *= kept[low, None].clamp(min=0) * (floor_friction < 10)
            u[low | ((cells[:, axis] > 61) & (u[:, axis] > 0)), axis] = 0
        u = u.where(mass * 2**-14 > 1e-12, 0)[index].view(-1, 27, 3)
        v, C = (w * u).sum(1), 4 * GRID**2 * (w * u).mT @ d
        x = (x + DT * v).clamp(0, 1 - 3 / GRID)
    return x, v, C, F


def strain(F):
    """The simulator's form of F."""
    return (F @ F.mT - EYE)[..., [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
