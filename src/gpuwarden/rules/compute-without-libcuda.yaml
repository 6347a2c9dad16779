version: 1
id: compute-without-libcuda
title: A container runs GPU code without libcuda
severity: low
description: >
  The process drives the GPU itself, or through a renamed library, so its module loads cannot be
  seen. Graphics APIs make compute objects too, and are silent once they have made a 3D object.
events: [gpu.context_create]
match:
  libcuda: false
  graphics: false
  process.role: workload
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} created a {class} context with
  no libcuda mapped.
advice: >
  tinygrad does this by design. Otherwise, find out what the program is.
references: [ATT&CK T1496]
examples:
  match:
    - {libcuda: false, process: {role: workload}}
  benign:
    - {libcuda: true, process: {role: workload}}
    - {libcuda: false, graphics: true, process: {role: workload}}
    - process: {role: workload}
