# Bring a rope that lies bent anyhow into a given curve.
version: 1
name: RandomRope
cells: 32
n_particles: 256
episode_steps: 24
softness: 300
material: {youngs_modulus: 8000, yield_stress: 250..300}
gravity: [0, -300, 0]
floor_friction: 1
draws: {x: 0.39..0.61, z: 0.46..0.65, bend: -130..-40}
bodies:
  rope:
    shape: rope
    length: 0.46..0.52
    radius: 0.04
    center: [$x, 0.1, $z]
    bends: [-60..60, -60..60]
    yaw: -25..25
    on_floor: true
tools:
  left: &finger {shape: cylinder, radius: 0.05, half_height: 0.08, position: [0.3, 0.06, 0.85], action_scale: [0.03, 0, 0.03]}
  right: {<<: *finger, position: [0.7, 0.06, 0.85]}
  middle: {<<: *finger, position: [0.5, 0.06, 0.2]}
target:
  changes:
    rope:
      center: [$x + -0.015..0.015, 0.1, $z + -0.12..-0.08]
      bends: [-25..0, $bend, -25..0]
      yaw: -40..40
success: 0.78
loss: {density: 0, sdf: 0, contact: 0, keypoints: 10, grip: 1}
grips:
  - {tool: left, keypoints: [0], offset: [0, 0.02, 0.08]}
  - {tool: right, keypoints: [7], offset: [0, 0.02, 0.08]}
  - {tool: middle, keypoints: [3, 4], offset: [0, 0.02, -0.08]}
camera: {look_at: [0.5, 0.03, 0.54], azimuth: 0, elevation: 68, distance: 1.45}
