# Press a round lump into an oval that lies a given way. It stays where it is, so its position tells nothing.
version: 1
name: RandomShape
cells: 32
n_particles: 256
episode_steps: 15
softness: 300
material: {youngs_modulus: 8000, yield_stress: 60..90}
gravity: [0, -150, 0]
floor_friction: 0.3..0.5
bodies:
  lump:
    shape: cylinder
    radius: 0.11..0.12
    height: 0.08..0.1
    center: [0.5, 0.1, 0.5]
    warp: 0.005
    squeeze: 0.92..1.08
    squeeze_yaw: -90..90
    on_floor: true
tools:
  a: &finger
    shape: cylinder
    radius: 0.05
    half_height: 0.08
    position: [0.72, 0.07, 0.5]
    friction: 0.2
    action_scale: [0.015, 0, 0.015]
  b: {<<: *finger, position: [0.61, 0.07, 0.69]}
  c: {<<: *finger, position: [0.39, 0.07, 0.69]}
  d: {<<: *finger, position: [0.28, 0.07, 0.5]}
  e: {<<: *finger, position: [0.39, 0.07, 0.31]}
  f: {<<: *finger, position: [0.61, 0.07, 0.31]}
target:
  changes:
    lump: {squeeze: 0.5..0.6, squeeze_yaw: -90..90}
success: 0.75
loss: {density: 0, sdf: 0, contact: 0, keypoints: 30, grip: 1}
grips:
  - &reach {tool: a, keypoints: [0, 1, 2, 3, 4, 5, 6, 7]}
  - {<<: *reach, tool: b}
  - {<<: *reach, tool: c}
  - {<<: *reach, tool: d}
  - {<<: *reach, tool: e}
  - {<<: *reach, tool: f}
camera: {look_at: [0.5, 0.05, 0.5], azimuth: 0, elevation: 85, distance: 1.1}
