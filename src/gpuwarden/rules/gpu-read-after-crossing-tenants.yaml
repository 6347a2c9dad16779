version: 1
id: gpu-read-after-crossing-tenants
title: A container copied from the GPU after it got another tenant's memory
severity: high
description: >
  The driver gave the container an object of another tenant, and the container then copied GPU memory
  to the host. Which memory it copied is not seen.
within: 5m
per: container
sequence:
  - events: [driver.ioctl]
    match:
      target.relation: foreign
      target.access: [duplicate, import, map]
      outcome: succeeded
  - events: [gpu.memory_copy]
    match: {direction: to_host}
message: >
  {process.comm} in container {container.id} copied GPU memory to the host after it got a GPU object
  of {step1.target.container.id|step1.target.process.role}.
advice: >
  Unless the two share memory by design, stop the container, and tell the owner that their GPU memory
  may have been read.
references: [CWE-668, ATT&CK T1005]
examples:
  match:
    - - {target: {relation: foreign, access: duplicate}, outcome: succeeded, container: {id: a}}
      - {kind: gpu.memory_copy, direction: to_host, container: {id: a}, at: 10s}
  benign:
    - {kind: gpu.memory_copy, direction: to_host, container: {id: a}}
    - - {target: {relation: same_pod, access: import}, outcome: succeeded, container: {id: a}}
      - {kind: gpu.memory_copy, direction: to_host, container: {id: a}, at: 10s}
    - - {target: {relation: foreign, access: duplicate}, outcome: failed, container: {id: a}}
      - {kind: gpu.memory_copy, direction: to_host, container: {id: a}, at: 10s}
    - - {target: {relation: foreign, access: duplicate}, outcome: succeeded, container: {id: a}}
      - {kind: gpu.memory_copy, direction: to_device, container: {id: a}, at: 10s}
