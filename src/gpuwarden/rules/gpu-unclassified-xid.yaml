version: 1
id: gpu-unclassified-xid
title: The driver reported an unfamiliar Xid
severity: low
description: >
  gpuwarden has no reading of this number, so it is called neither harmless nor serious.
events: [gpu.xid]
match:
  category: unknown
  repeat: false
message: >
  Xid {xid} on GPU {pci}.
advice: >
  Look the number up in NVIDIA's Xid catalogue.
examples:
  match:
    - {xid: 14, category: unknown}
  benign:
    - {xid: 45, category: notice}
