# Push a lump from where it was drawn to where it belongs:  plasticine mbpo examples/nudge.yaml --encoder keypoints --out runs/nudge
version: 1
cells: 32
n_particles: 300
episode_steps: 30
material: {youngs_modulus: 8000, yield_stress: 300..400}
gravity: [0, -500, 0]
draws: {x: 0.4..0.6}
bodies:
  lump: {shape: sphere, radius: 0.06, center: [$x, 0.06, 0.5], squeeze: 0.7..1, yaw: 0..180, on_floor: true}
tools:
  finger: {shape: sphere, radius: 0.05, position: [0.5, 0.04, 0.7], action_scale: [0.015, 0, 0.015]}
target:
  changes:
    lump: {center: [$x + -0.05..0.05, 0.06, 0.35]}
loss: {density: 0, sdf: 0, contact: 0, keypoints: 10, grip: 3}
grips:
  - {tool: finger, keypoints: [0, 1, 2, 3, 4, 5, 6, 7], offset: [0, 0, 0.1]}
