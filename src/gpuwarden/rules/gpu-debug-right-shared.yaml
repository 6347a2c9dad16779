version: 1
id: gpu-debug-right-shared
title: The right to debug a GPU context was given beyond its pod
severity: medium
description: >
  The debug right allows reading and writing a context's memory and code. It was granted to every
  process of a user, a GPU or a MIG instance, or to a client of another tenant. An attempt counts.
events: [driver.ioctl]
match:
  grant: {exists: true}
  grant.rights: debug
  any:
    - grant.audience: [user, gpu, partition]
    - target.relation: foreign
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} asked to grant the debug right
  beyond its pod, to: {target.container.id|target.process.role|grant.audience} (result
  {status|error|outcome}).
advice: >
  If nobody is attaching a debugger to this process, stop it.
references: [CWE-732]
examples:
  match:
    - grant: {audience: gpu, rights: [debug]}
    - {grant: {audience: client, rights: [debug]}, target: {relation: foreign}}
  benign:
    - grant: {audience: process, rights: [debug]}
    - {grant: {audience: client, rights: [debug]}, target: {relation: same_pod}}
