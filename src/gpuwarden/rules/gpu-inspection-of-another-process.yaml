version: 1
id: gpu-inspection-of-another-process
title: A GPU debugger, profiler or register operation was aimed at another process
severity: medium
description: >
  These read or change the state of the context that they name. Every CUDA context has a debugger
  object for itself, which is silent, as is a debugging container in the target's own pod. An
  attempt counts.
events: [driver.ioctl]
match:
  target: {exists: true}
  target.access: [debug, profile, registers]
  target.relation: [foreign, same_container, both_on_host]
  target.repeat: false
  not:
    target.access: [profile, registers]
    process.admin: true
    container.namespace: [gpu-operator, nvidia-gpu-operator]
escalate: {to: high, when: {target.relation: foreign}}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} aimed {control|class|control_id}
  at {target.process.comm} (pid {target.process.pid}) in {target.container.id|target.process.role}
  (result {status|error|outcome}).
advice: >
  cuda-gdb and Nsight do this. If nobody is debugging or profiling, stop the caller. To the driver,
  containers that share a host user id are one user, so give each tenant its own.
references: [ATT&CK T1055]
examples:
  match:
    - target: {access: debug, relation: foreign}
    - target: {access: registers, relation: same_container}
    - target: {access: profile, relation: foreign}
      process: {role: workload, admin: false}
      container: {id: impostor, namespace: gpu-operator}
  benign:
    - class: GT200_DEBUGGER
    - target: {access: debug, relation: same_pod}
    - target: {access: debug, relation: unknown}
    - target: {access: profile, relation: foreign}
      process: {role: workload, admin: true}
      container: {id: agent, namespace: gpu-operator}
