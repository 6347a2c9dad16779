version: 1
id: gpu-fault-burst
title: A tenant keeps faulting at different GPU addresses
severity: medium
description: >
  A bug faults once, or in the same place at each restart. A program that looks for readable memory
  faults all over the address space, and carries on. One finding stands for the whole burst.
events: [gpu.fault_burst]
match:
  faults: {at_least: 16}
message: >
  {container.id|process.comm|process.pid|source} had {faults} separate faults within
  {window_seconds} seconds on GPU {pci|gpu.uuid}.
advice: >
  Unless its owner is testing fault handling, stop the workload, and look at the GPU code that it
  loaded.
examples:
  match:
    - {faults: 16}
  benign:
    - {faults: 2}
