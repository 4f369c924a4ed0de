# Lift three cubes to three places, with a pair of spheres for each.
version: 1
name: TripleMove
material: {yield_stress: 200}
floor_friction: 1.5
reference_particles: 9999
bodies:
  left: {shape: box, size: [0.1, 0.1, 0.1], center: [0.3, 0.05, 0.5]}
  middle: {shape: box, size: [0.1, 0.1, 0.1], center: [0.5, 0.05, 0.5]}
  right: {shape: box, size: [0.1, 0.1, 0.1], center: [0.7, 0.05, 0.5]}
tools:
  left_a: {shape: sphere, radius: 0.03, position: [0.23, 0.05, 0.5], action_scale: [0.01, 0.01, 0.01]}
  left_b: {shape: sphere, radius: 0.03, position: [0.37, 0.05, 0.5], action_scale: [0.01, 0.01, 0.01]}
  middle_a: {shape: sphere, radius: 0.03, position: [0.43, 0.05, 0.5], action_scale: [0.01, 0.01, 0.01]}
  middle_b: {shape: sphere, radius: 0.03, position: [0.57, 0.05, 0.5], action_scale: [0.01, 0.01, 0.01]}
  right_a: {shape: sphere, radius: 0.03, position: [0.63, 0.05, 0.5], action_scale: [0.01, 0.01, 0.01]}
  right_b: {shape: sphere, radius: 0.03, position: [0.77, 0.05, 0.5], action_scale: [0.01, 0.01, 0.01]}
target:
  bodies:
    left: {shape: box, size: [0.1, 0.1, 0.1]}
    middle: {shape: box, size: [0.1, 0.1, 0.1]}
    right: {shape: box, size: [0.1, 0.1, 0.1]}
camera: {look_at: [0.5, 0.18, 0.5], azimuth: 12, elevation: 28, distance: 1.6}
variants:
  - target:
      bodies:
        left: {center: [0.24, 0.22, 0.36]}
        middle: {center: [0.5, 0.32, 0.62]}
        right: {center: [0.76, 0.2, 0.4]}
  - target:
      bodies:
        left: {center: [0.3, 0.3, 0.66]}
        middle: {center: [0.46, 0.2, 0.34]}
        right: {center: [0.72, 0.28, 0.64]}
  - target:
      bodies:
        left: {center: [0.22, 0.2, 0.62]}
        middle: {center: [0.52, 0.24, 0.72]}
        right: {center: [0.7, 0.36, 0.42]}
  - target:
      bodies:
        left: {center: [0.36, 0.34, 0.4]}
        middle: {center: [0.56, 0.2, 0.3]}
        right: {center: [0.8, 0.22, 0.58]}
  - target:
      bodies:
        left: {center: [0.26, 0.18, 0.28]}
        middle: {center: [0.44, 0.3, 0.54]}
        right: {center: [0.66, 0.24, 0.74]}
