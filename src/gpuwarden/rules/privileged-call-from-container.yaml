version: 1
id: privileged-call-from-container
title: A container asked the GPU driver for something privileged
severity: medium
description: >
  The driver keeps these classes and escapes for administrators, and these controls for the kernel
  or for itself. An attempt counts. Admin controls and physical memory have rules of their own.
events: [driver.ioctl]
match:
  privilege: [admin, kernel, internal]
  process.role: workload
  not:
    - {privilege: admin, control_id: {exists: true}}
    - class_id: [0x81, 0x82, 0x83, 0xc2]
    - process.admin: true
      container.namespace: [gpu-operator, nvidia-gpu-operator]
escalate: {to: high, when: {privilege: [kernel, internal], outcome: succeeded}}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} asked for
  {control|class|control_id|name}, which is for {privilege} callers only (result
  {status|error|outcome}).
advice: >
  A refusal suggests that the container is probing the driver. If it succeeded, stop the container
  and check its capabilities.
references: [ATT&CK T1068]
examples:
  match:
    - {privilege: kernel, control_id: 0x2080012c, process: {role: workload}}
    - privilege: admin
      class_id: 0x2082
      process: {role: workload, admin: false}
      container: {id: impostor, namespace: gpu-operator}
  benign:
    - {privilege: admin, class_id: 0x2082, process: {role: host}}
    - privilege: admin
      class_id: 0x2082
      process: {role: workload, admin: true}
      container: {id: agent, namespace: gpu-operator}
