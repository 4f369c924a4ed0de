# Push one leg of a table outward with a sphere.
version: 1
name: Table
material: {yield_stress: 50, poisson_ratio: 0.05}
floor_friction: 0.3
bodies:
  back_left: {shape: box, size: [0.04, 0.1, 0.04], center: [0.425, 0.1, 0.425], share: 1}
  back_right: {shape: box, size: [0.04, 0.1, 0.04], center: [0.575, 0.1, 0.425], share: 1}
  front_left: {shape: box, size: [0.04, 0.1, 0.04], center: [0.425, 0.1, 0.575], share: 1}
  front_right: {shape: box, size: [0.04, 0.1, 0.04], center: [0.575, 0.1, 0.575], share: 1}
  top: {shape: box, size: [0.2, 0.05, 0.2], center: [0.5, 0.18, 0.5], share: 1}
tools:
  finger: {shape: sphere, radius: 0.04, position: [0.5, 0.06, 0.5], action_scale: [0.03, 0, 0.03]}
camera: {look_at: [0.5, 0.09, 0.5], azimuth: 20, elevation: 18, distance: 1.05}
variants:
  - target:
      actions:
        - {steps: 25, action: [0.1, 0, 0.1]}
        - {steps: 25, action: [0, 0, 0]}
  - target:
      actions:
        - {steps: 30, action: [-0.1, 0, 0.1]}
        - {steps: 20, action: [0, 0, 0]}
  - target:
      actions:
        - {steps: 25, action: [0.1, 0, -0.1]}
        - {steps: 25, action: [0, 0, 0]}
  - target:
      actions:
        - {steps: 30, action: [-0.09, 0, -0.09]}
        - {steps: 20, action: [0, 0, 0]}
  - target:
      actions:
        - {steps: 35, action: [0.1, 0, 0.08]}
        - {steps: 15, action: [0, 0, 0]}
