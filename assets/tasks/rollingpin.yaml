# Flatten a slab with a rolling pin.
version: 1
name: RollingPin
material: {yield_stress: 50}
floor_friction: 1.5
bodies:
  slab: {shape: box, size: [0.3, 0.1, 0.3], center: [0.5, 0.05, 0.5]}
tools:
  pin:
    shape: rollingpin
    length: 0.3
    radius: 0.03
    position: [0.5, 0.123, 0.5]
    quaternion: [0.707, 0.707, 0, 0]
    action_scale: [0.6666666666666666, 0.06666666666666667, 0.001]
camera: {look_at: [0.5, 0.08, 0.5], azimuth: 25, elevation: 42, distance: 1.2}
variants:
  - target:
      actions:
        - {steps: 7, action: [0.9, 0, -1]}
        - {steps: 14, action: [-0.9, 0, -1]}
        - {steps: 14, action: [0.9, 0, -1]}
        - {steps: 15, action: [-0.9, 0, -1]}
  - target:
      actions:
        - {steps: 8, action: [-0.8, 0, -1]}
        - {steps: 16, action: [0.8, 0, -1]}
        - {steps: 16, action: [-0.8, 0, -1]}
        - {steps: 10, action: [0.8, 0, -1]}
  - target:
      actions:
        - {steps: 6, action: [1, 0.4, -1]}
        - {steps: 12, action: [-1, 0, -1]}
        - {steps: 12, action: [1, 0, -1]}
        - {steps: 20, action: [-1, 0, -0.5]}
  - target:
      actions:
        - {steps: 7, action: [-0.7, -0.4, -1]}
        - {steps: 14, action: [0.7, 0, -1]}
        - {steps: 14, action: [-0.7, 0, -1]}
        - {steps: 15, action: [0.7, 0, 0]}
  - target:
      actions:
        - {steps: 9, action: [0.7, 0, -1]}
        - {steps: 18, action: [-0.7, 0, -1]}
        - {steps: 18, action: [0.7, 0, -1]}
        - {steps: 5, action: [-0.7, 0, -1]}
