version: 1
id: gpu-memory-crosses-tenants
title: GPU memory was duplicated, imported or mapped across tenants
severity: medium
description: >
  The caller named an object of another pod, of an unrelated container or of the host, and success
  gives it that memory. Sharing within a pod, as NCCL and CUDA IPC do, is silent. An attempt counts.
events: [driver.ioctl]
match:
  target: {exists: true}
  target.access: [duplicate, import, map]
  target.relation: foreign
  target.repeat: false
escalate: {to: high, when: {outcome: succeeded}}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} asked to {target.access} a GPU
  object of {target.process.comm} (pid {target.process.pid}) in
  {target.container.id|target.process.role} ({control|class|name}, result {status|error|outcome}).
advice: >
  An MPS server, or one job spread over several pods, may do this by design. Otherwise take the
  owner's GPU memory as read, and look for a socket, IPC namespace or user id that the two share.
references: [CWE-668]
examples:
  match:
    - target: {access: duplicate, relation: foreign}
    - target: {access: import, relation: foreign}
  benign:
    - target: {access: import, relation: same_pod}
    - target: {access: duplicate, relation: unknown}
    - target: {access: map, relation: foreign, repeat: true}
