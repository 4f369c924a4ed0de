# Put a ball on top of a cube with two spheres.
version: 1
name: Assembly
material: {yield_stress: 100}
floor_friction: 100
bodies:
  cube: {shape: box, size: [0.16, 0.16, 0.16], center: [0.6, 0.08, 0.5], share: 6}
  ball: {shape: sphere, radius: 0.06, center: [0.3, 0.06, 0.5], share: 4}
tools:
  right: {shape: sphere, radius: 0.04, position: [0.38, 0.06, 0.5], action_scale: [0.009, 0.009, 0.009]}
  left: {shape: sphere, radius: 0.04, position: [0.22, 0.06, 0.5], action_scale: [0.009, 0.009, 0.009]}
target:
  bodies:
    cube: {shape: box, size: [0.16, 0.16, 0.16], center: [0.6, 0.08, 0.5], share: 6}
    ball: {shape: sphere, radius: 0.06, share: 4}
camera: {look_at: [0.46, 0.12, 0.5], azimuth: 12, elevation: 22, distance: 1.1}
variants:
  - target: {bodies: {ball: {center: [0.6, 0.22, 0.5]}}}
  - target: {bodies: {ball: {center: [0.57, 0.22, 0.5]}}}
  - target: {bodies: {ball: {center: [0.6, 0.22, 0.53]}}}
  - target: {bodies: {ball: {center: [0.62, 0.22, 0.48]}}}
  - target: {bodies: {ball: {center: [0.58, 0.22, 0.47]}}}
