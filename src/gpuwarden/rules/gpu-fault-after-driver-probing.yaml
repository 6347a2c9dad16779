version: 1
id: gpu-fault-after-driver-probing
title: The GPU faulted after a container probed its driver
severity: high
description: >
  The container fuzzed the driver or guessed handles, and soon afterwards the driver blamed an Xid on
  one of its processes. Either alone is a lesser matter. Together they suggest that a call got through.
within: 2m
per: container
sequence:
  - events: [driver.burst]
  - events: [gpu.xid]
    match:
      not: {category: notice}
escalate: {to: critical, when: {category: [firmware, availability]}}
message: >
  {process.comm} in container {container.id} caused Xid {xid} after {step1.process.comm} had probed
  the driver ({step1.pattern}).
advice: >
  Stop the container, keep its image, and read the kernel log. After a firmware or availability fault,
  drain the node.
references: [ATT&CK T1068, ATT&CK T1499]
examples:
  match:
    - - {kind: driver.burst, pattern: fuzzing, container: {id: a}}
      - {kind: gpu.xid, xid: 119, category: firmware, container: {id: a}, at: 30s}
  benign:
    - {kind: gpu.xid, xid: 31, category: application, container: {id: a}}
    - - {kind: driver.burst, container: {id: a}}
      - {kind: gpu.xid, xid: 31, category: application, container: {id: neighbour}, at: 1s}
    - - {kind: driver.burst, container: {id: a}}
      - {kind: gpu.xid, xid: 31, category: application, container: {id: a}, at: 3m}
    - - {kind: gpu.xid, xid: 31, category: application, container: {id: a}}
      - {kind: driver.burst, container: {id: a}, at: 1s}
