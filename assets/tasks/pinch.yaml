# Dent a cube at a given place with one sphere.
version: 1
name: Pinch
material: {yield_stress: 50}
floor_friction: 100
reference_particles: 6000
bodies:
  cube: {shape: box, size: [0.2, 0.2, 0.2], center: [0.5, 0.1, 0.5]}
tools:
  finger:
    shape: sphere
    radius: 0.04
    position: [0.5, 0.35, 0.5]
    lower: [0.1, 0.1, 0.1]
    upper: [0.9, 0.9, 0.9]
    action_scale: [0.02, 0.02, 0.02]
camera: {look_at: [0.5, 0.16, 0.5], azimuth: 30, elevation: 30, distance: 0.95}
variants:
  - target:
      actions:
        - {steps: 10, action: [0.25, -0.4, 0.25]}
        - {steps: 20, action: [0, -0.25, 0]}
        - {steps: 20, action: [0, 0, 0]}
  - target:
      actions:
        - {steps: 10, action: [-0.25, -0.4, 0.25]}
        - {steps: 20, action: [0, -0.25, 0]}
        - {steps: 20, action: [0, 0, 0]}
  - target:
      actions:
        - {steps: 10, action: [0, -0.4, 0.7]}
        - {steps: 20, action: [0, -0.25, -0.15]}
        - {steps: 20, action: [0, 0, 0]}
  - target:
      actions:
        - {steps: 10, action: [0.7, -0.4, 0]}
        - {steps: 20, action: [-0.15, -0.25, 0]}
        - {steps: 20, action: [0, 0, 0]}
  - target:
      actions:
        - {steps: 10, action: [-0.25, -0.4, -0.25]}
        - {steps: 20, action: [0, -0.25, 0]}
        - {steps: 20, action: [0, 0, 0]}
