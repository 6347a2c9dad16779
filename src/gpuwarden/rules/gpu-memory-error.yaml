version: 1
id: gpu-memory-error
title: GPU memory was corrupted
severity: medium
description: >
  Error correction found more than it could repair, or is repairing too often. That is usually
  failing hardware. Errors that come and go with one tenant could be Rowhammer.
events: [gpu.xid]
match:
  category: memory
  repeat: false
escalate:
  to: high
  when: {xid: [48, 64, 95, 140]}
message: >
  Xid {xid} ({meaning}) on GPU {pci}.
advice: >
  Drain the node and reset the GPU. If errors return only with one tenant, look at what it runs.
examples:
  match:
    - {xid: 48, category: memory}
  benign:
    - {xid: 63, category: notice}
    - {xid: 48, category: memory, repeat: true}
