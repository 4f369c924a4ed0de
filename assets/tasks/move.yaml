# Carry a ball through the air between two spheres.
version: 1
name: Move
material: {yield_stress: 200}
floor_friction: 1.5
bodies:
  ball: {shape: sphere}
tools:
  left: {shape: sphere, radius: 0.03, action_scale: [0.01, 0.01, 0.01]}
  right: {shape: sphere, radius: 0.03, action_scale: [0.01, 0.01, 0.01]}
target:
  bodies:
    ball: {shape: sphere}
camera: {look_at: [0.5, 0.52, 0.5], azimuth: 15, elevation: 22, distance: 1.9}
variants:
  - bodies: {ball: {center: [0.6757143, 0.5619162, 0.751598], radius: 0.1024535}}
    tools:
      left: {position: [0.5757143, 0.5619162, 0.751598]}
      right: {position: [0.7757143, 0.5619162, 0.751598]}
    target: {bodies: {ball: {center: [0.45, 0.72, 0.62], radius: 0.1024535}}}
  - bodies: {ball: {center: [0.4800618, 0.6114161, 0.2150469], radius: 0.1106417}}
    tools:
      left: {position: [0.3800618, 0.6114161, 0.2150469]}
      right: {position: [0.5800618, 0.6114161, 0.2150469]}
    target: {bodies: {ball: {center: [0.66, 0.7, 0.42], radius: 0.1106417}}}
  - bodies: {ball: {center: [0.5953389, 0.7803512, 0.3652373], radius: 0.1075944}}
    tools:
      left: {position: [0.4953389, 0.7803512, 0.3652373]}
      right: {position: [0.6953389, 0.7803512, 0.3652373]}
    target: {bodies: {ball: {center: [0.38, 0.6, 0.5], radius: 0.1075944}}}
  - bodies: {ball: {center: [0.5608152, 0.5151403, 0.4707541], radius: 0.115722}}
    tools:
      left: {position: [0.4608152, 0.5151403, 0.4707541]}
      right: {position: [0.6608152, 0.5151403, 0.4707541]}
    target: {bodies: {ball: {center: [0.4, 0.62, 0.24], radius: 0.115722}}}
  - bodies: {ball: {center: [0.2958402, 0.5385429, 0.7461549], radius: 0.1186304}}
    tools:
      left: {position: [0.1958402, 0.5385429, 0.7461549]}
      right: {position: [0.3958402, 0.5385429, 0.7461549]}
    target: {bodies: {ball: {center: [0.55, 0.68, 0.55], radius: 0.1186304}}}
