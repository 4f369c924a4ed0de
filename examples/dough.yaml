# In metres, seconds, pascals and kilograms. `python examples/dough.py runs/shapes` makes the files that this names.
version: 1
workspace: {size: 0.15, center: [0.4, -0.05, 0], up: z, step_duration: 0.1}
material: {youngs_modulus: 211e3, poisson_ratio: 0.44, yield_stress: 11e3, density: 1098}
cells: 32
n_particles: 2000
episode_steps: 20
bodies:
  dough: {shape: scan, file: block.xyz}
tools:
  hand:
    shape: gripper
    fingers:
      - {shape: mesh, file: finger.stl, scale: 0.001}
    gap: 0.1
    least_gap: 0.03
    position: [0.4, -0.05, 0.03]
    action_scale: [0.002, 0.002, 0, 0, 0, 0.03, 0.004]
target:
  bodies:
    bow: {shape: scan, file: bow.xyz}
camera: {look_at: [0.4, -0.05, 0.01], elevation: 55, distance: 0.28}
