version: 1
id: gpu-shared-with-everyone
title: GPU objects were shared with every process on the node
severity: medium
description: >
  A share policy of type ALL lets any process that can open the driver take the rights that it
  grants. cuInit sets two policies, both for its own process only. An attempt counts.
events: [driver.ioctl]
match:
  grant: {exists: true}
  grant.audience: everyone
exceptions:
  - name: cuda-ipc
    when:
      name: NV_ESC_RM_SHARE
      object_class: NV01_MEMORY_LOCAL_USER
      not: {grant.rights: [nice, debug, perfmon]}
    reason: >
      cuIpcGetMemHandle lets everyone duplicate that one allocation. Another tenant that does so
      raises gpu-memory-crosses-tenants.
escalate: {to: high, when: {grant.rights: debug}}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} asked to grant {grant.rights} on
  its GPU objects to everyone ({control|name}, result {status|error|outcome}).
advice: >
  Find the library that does this. It may be meant for sharing within one job, but handles are easy
  to guess, so the node's other tenants can use it too.
references: [CWE-732]
examples:
  match:
    - grant: {audience: everyone, rights: [duplicate]}
    - name: NV_ESC_RM_SHARE
      object_class: NV01_MEMORY_LOCAL_USER
      grant: {audience: everyone, rights: [duplicate, debug]}
  benign:
    - name: NV_ESC_RM_SHARE
      object_class: NV01_MEMORY_LOCAL_USER
      grant: {audience: everyone, rights: [duplicate]}
    - grant: {audience: process, rights: [debug]}
    - grant: {audience: client, rights: [duplicate]}
