# Push a lump to a given place, and turn it to lie as the goal does.
version: 1
name: RandomPush
cells: 32
n_particles: 256
episode_steps: 25
softness: 300
material: {youngs_modulus: 8000, yield_stress: 800..900}
gravity: [0, -750, 0]
floor_friction: 1.5..2
draws: {x: 0.37..0.63, z: 0.46..0.72}
bodies:
  lump:
    shape: box
    size: [0.3..0.35, 0.07, 0.08..0.11]
    center: [$x, 0.1, $z]
    warp: 0.015
    yaw: -20..20
    on_floor: true
tools:
  left: &pusher {shape: cylinder, radius: 0.055, half_height: 0.08, friction: 2, position: [0.4, 0.06, 0.89], action_scale: [0.03, 0, 0.028]}
  right: {<<: *pusher, position: [0.6, 0.06, 0.89]}
target:
  changes:
    lump: {center: [$x + -0.02..0.02, 0.1, $z + -0.145..-0.115], yaw: -50..50}
success: 0.81
loss: {density: 0, sdf: 0, contact: 0, keypoints: 10, grip: 2.5}
grips:
  - {tool: left, keypoints: [0, 1], offset: [0, 0.025, 0.11]}
  - {tool: right, keypoints: [6, 7], offset: [0, 0.025, 0.11]}
camera: {look_at: [0.5, 0.03, 0.55], azimuth: 0, elevation: 68, distance: 1.45}
