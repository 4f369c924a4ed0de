# Flatten a ball with a plate:  plasticine optimize examples/press.yaml --out runs/press
version: 1
material: {youngs_modulus: 5e3, yield_stress: 30}
floor_friction: 0.5
bodies:
  ball: {shape: sphere, radius: 0.08, center: [0.5, 0.083, 0.5]}
tools:
  plate:
    shape: box
    half_extents: [0.12, 0.02, 0.12]
    position: [0.5, 0.2, 0.5]
    action_scale: [0.005, 0.005, 0.005]
target:
  bodies:
    cake: {shape: box, size: [0.18, 0.066, 0.18], center: [0.5, 0.035, 0.5]}
camera: {elevation: 15, distance: 0.9}
