# Pick a rope up by its middle with chopsticks, and carry or turn it.
version: 1
name: Chopsticks
material: {yield_stress: 200}
gravity: [0, -150, 0]
floor_friction: 0
bodies:
  rope: {shape: box, size: [0.04, 0.04, 0.6], center: [0.5, 0.02, 0.5]}
tools:
  chopsticks:
    shape: chopsticks
    length: 0.2
    radius: 0.02
    gap: 0.06
    position: [0.5, 0.15, 0.5]
    friction: 10
    action_scale: [0.02, 0.02, 0.02, 0.04, 0.04, 0.04, 0.02]
camera: {look_at: [0.5, 0.12, 0.53], azimuth: 60, elevation: 28, distance: 1.35}
variants:
  - target:  # Lift, and carry to the right.
      actions:
        - {steps: 20, action: [0, 0.45, 0, 0, 0, 0, 0]}
        - {steps: 30, action: [0.3, 0, 0.1, 0, 0, 0, 0]}
  - target:  # Lift, and carry along the rope.
      actions:
        - {steps: 20, action: [0, 0.45, 0, 0, 0, 0, 0]}
        - {steps: 30, action: [0, 0, 0.3, 0, 0, 0, 0]}
  - target:  # Lift, and carry to the left.
      actions:
        - {steps: 20, action: [0, 0.45, 0, 0, 0, 0, 0]}
        - {steps: 30, action: [-0.28, 0, 0, 0, 0, 0, 0]}
  - target:  # Lift, carry and turn.
      actions:
        - {steps: 20, action: [0, 0.45, 0, 0, 0, 0, 0]}
        - {steps: 30, action: [-0.15, 0, 0.2, 0, 0.6, 0, 0]}
  - target:  # Lift, and carry and turn the other way.
      actions:
        - {steps: 20, action: [0, 0.45, 0, 0, 0, 0, 0]}
        - {steps: 30, action: [0.15, 0, -0.2, 0, -0.7, 0, 0]}
