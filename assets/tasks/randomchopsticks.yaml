# Find a rope, pick it up with chopsticks, and hold it at a given place and heading.
version: 1
name: RandomChopsticks
cells: 32
n_particles: 256
episode_steps: 25
softness: 300
material: {youngs_modulus: 11000, yield_stress: 600..700}
gravity: [0, -70, 0]
floor_friction: 1
bodies:
  rope:
    shape: rope
    length: 0.4..0.44
    radius: 0.045
    center: [0.38..0.62, 0.1, 0.4..0.6]
    bends: [-40..40, -40..40]
    yaw: 50..130
    on_floor: true
tools:
  chopsticks:
    shape: chopsticks
    length: 0.2
    radius: 0.048
    gap: 0.126
    position: [0.5, 0.4, 0.5]
    friction: 10
    action_scale: [0.03, 0.03, 0.03, 0, 0.2, 0, 0.02]
target:
  changes:
    rope: {center: [0.4..0.6, 0.15..0.2, 0.4..0.6], yaw: 10..170, on_floor: false}
success: 0.75
loss: {density: 0, sdf: 0, contact: 0, keypoints: 10, grip: 5}
grips:
  - {tool: chopsticks, keypoints: [1, 2], at: [0, -0.18, -0.08]}
  - {tool: chopsticks, keypoints: [5, 6], at: [0, -0.18, 0.08]}
camera: {look_at: [0.5, 0.17, 0.5], azimuth: 40, elevation: 28, distance: 1.35}
