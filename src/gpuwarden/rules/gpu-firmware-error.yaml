version: 1
id: gpu-firmware-error
title: The GPU's firmware failed
severity: medium
description: >
  The firmware serves every tenant's calls, so one that can stop it takes the GPU from all. A
  process that is named was waiting for it, and need not be the cause.
events: [gpu.xid]
match:
  category: firmware
  repeat: false
escalate:
  to: high
  when: {xid: 110}
message: >
  Xid {xid} ({meaning}) on GPU {pci}.
advice: >
  Look for driver findings on this node just before, such as driver-ioctl-fuzzing. Then reset the
  GPU.
examples:
  match:
    - {xid: 119, category: firmware}
  benign:
    - {xid: 119, category: firmware, repeat: true}
    - {xid: 31, category: application}
