# Press a ring into a slab at a given place.
version: 1
name: Torus
material: {yield_stress: 50}
floor_friction: 100
bodies:
  slab: {shape: box, size: [0.3, 0.1, 0.3], center: [0.5, 0.05, 0.5]}
tools:
  ring:
    shape: torus
    ring_radius: 0.05
    radius: 0.03
    position: [0.5, 0.2, 0.5]
    quaternion: [0, 0, 0, 1]
    lower: [0, 0.05, 0]
    action_scale: [0.004, 0.004, 0.004]
camera: {look_at: [0.5, 0.08, 0.5], azimuth: 25, elevation: 42, distance: 0.95}
variants:
  - target:
      actions:
        - {steps: 20, action: [0.9, -0.8, 0.7]}
        - {steps: 25, action: [0, -0.75, 0]}
  - target:
      actions:
        - {steps: 20, action: [-0.8, -0.8, 0.9]}
        - {steps: 25, action: [0, -0.75, 0]}
  - target:
      actions:
        - {steps: 20, action: [-0.9, -0.8, -0.6]}
        - {steps: 25, action: [0, -0.75, 0]}
  - target:
      actions:
        - {steps: 20, action: [0.3, -0.8, -1]}
        - {steps: 25, action: [0, -0.75, 0]}
  - target:
      actions:
        - {steps: 20, action: [-1, -0.8, 0.1]}
        - {steps: 25, action: [0, -0.75, 0]}
