# Wrap a rope around a pillar with two spheres.
version: 1
name: Rope
material: {yield_stress: 50}
floor_friction: 0.3
bodies:
  rope: {shape: box, size: [0.6, 0.06, 0.06], center: [0.5, 0.03, 0.73]}
tools:
  left: {shape: sphere, radius: 0.03, position: [0.22, 0.015, 0.82], action_scale: [0.01, 0.01, 0.01]}
  right: {shape: sphere, radius: 0.03, position: [0.78, 0.015, 0.82], action_scale: [0.01, 0.01, 0.01]}
  pillar: {shape: cylinder, radius: 0.1, half_height: 0.2}
target:
  bodies:
    ring: {shape: ring, ring_radius: 0.135, radius: 0.03}
camera: {look_at: [0.48, 0.03, 0.58], azimuth: 15, elevation: 58, distance: 1.35}
variants:
  - tools: {pillar: {position: [0.3919301, 0, 0.4990770]}}
    target: {bodies: {ring: {center: [0.3919301, 0.03, 0.4990770]}}}
  - tools: {pillar: {position: [0.4827738, 0, 0.5725086]}}
    target: {bodies: {ring: {center: [0.4827738, 0.03, 0.5725086]}}}
  - tools: {pillar: {position: [0.4895303, 0, 0.5199459]}}
    target: {bodies: {ring: {center: [0.4895303, 0.03, 0.5199459]}}}
  - tools: {pillar: {position: [0.4696807, 0, 0.3868457]}}
    target: {bodies: {ring: {center: [0.4696807, 0.03, 0.3868457]}}}
  - tools: {pillar: {position: [0.4933331, 0, 0.5946055]}}
    target: {bodies: {ring: {center: [0.4933331, 0.03, 0.5946055]}}}
