# Draw a stroke in a slab with a pen.
version: 1
name: Writer
material: {yield_stress: 50}
floor_friction: 100
bodies:
  slab: {shape: box, size: [0.3, 0.1, 0.3], center: [0.5, 0.05, 0.5]}
tools:
  pen:
    shape: capsule
    length: 0.06
    radius: 0.03
    position: [0.5, 0.13, 0.5]
    quaternion: [0, 0, 0, 1]
    lower: [0, 0.05, 0]
    friction: 0
    action_scale: [0.01, 0.01, 0.01]
camera: {look_at: [0.5, 0.08, 0.5], azimuth: 25, elevation: 42, distance: 0.95}
variants:
  - target:
      actions:
        - {steps: 4, action: [0, 1, 0]}
        - {steps: 10, action: [-0.8, 0, -0.7]}
        - {steps: 6, action: [0, -1, 0]}
        - {steps: 15, action: [0, 0, 1]}
        - {steps: 15, action: [1, 0, 0]}
  - target:
      actions:
        - {steps: 4, action: [0, 1, 0]}
        - {steps: 10, action: [-0.9, 0, -0.7]}
        - {steps: 6, action: [0, -1, 0]}
        - {steps: 15, action: [0.6, 0, 1]}
        - {steps: 15, action: [0.6, 0, -1]}
  - target:
      actions:
        - {steps: 4, action: [0, 1, 0]}
        - {steps: 10, action: [-0.9, 0, 0.8]}
        - {steps: 6, action: [0, -1, 0]}
        - {steps: 15, action: [0.6, 0, -0.5]}
        - {steps: 15, action: [0.6, 0, -0.5]}
  - target:
      actions:
        - {steps: 4, action: [0, 1, 0]}
        - {steps: 10, action: [-0.8, 0, -0.8]}
        - {steps: 6, action: [0, -1, 0]}
        - {steps: 15, action: [1, 0, 0]}
        - {steps: 15, action: [-0.6, 0, 1]}
  - target:
      actions:
        - {steps: 4, action: [0, 1, 0]}
        - {steps: 10, action: [0.8, 0, -0.8]}
        - {steps: 6, action: [0, -1, 0]}
        - {steps: 15, action: [-1, 0, 0.5]}
        - {steps: 15, action: [1, 0, 0.5]}
