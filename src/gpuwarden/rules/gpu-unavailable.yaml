version: 1
id: gpu-unavailable
title: A GPU or its link failed
severity: medium
description: >
  The GPU left the bus, lost an NVLink or asks for a reset. Link errors that the driver calls
  non-fatal, and the return to health, are silent.
events: [gpu.xid]
match:
  category: availability
  repeat: false
escalate:
  to: high
  when: {xid: 79}
message: >
  Xid {xid} ({meaning}) on GPU {pci}.
advice: >
  Drain the node, run nvidia-bug-report.sh, and then reset the GPU or restart the node.
examples:
  match:
    - {xid: 79, category: availability}
  benign:
    - {xid: 145, category: notice}
