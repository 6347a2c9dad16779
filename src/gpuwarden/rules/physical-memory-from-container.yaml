version: 1
id: physical-memory-from-container
title: A container named memory by its physical address
severity: high
description: >
  These allocations give the GPU any memory of the machine, outside every process's page tables. A
  vGPU host needs them; a container never does. An attempt counts.
events: [driver.ioctl]
match:
  name:
    - NV_ESC_RM_ALLOC
    - NV_ESC_RM_ALLOC_MEMORY
    - NV_ESC_RM_ALLOC_OBJECT
    - NV_ESC_RM_VID_HEAP_CONTROL
  process.role: workload
  any:
    - class_id: [0x81, 0x82, 0x83, 0xc2]
    # A descriptor of I/O memory, or of a physical address.
    - {class_id: 0x71, params.block.descriptorType: [2, 3]}
    - params.data.AllocOsDesc.descriptorType: [2, 3]
escalate: {to: critical, when: {outcome: succeeded}}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} asked for memory by physical
  address ({class|name}, result {status|error|outcome}).
advice: >
  Stop the container. If the call succeeded, treat the node as compromised.
references: [ATT&CK T1611]
examples:
  match:
    - {name: NV_ESC_RM_ALLOC, class_id: 0xc2, process: {role: workload}}
  benign:
    - {name: NV_ESC_RM_ALLOC_MEMORY, class_id: 0x71, process: {role: workload}}
    - {name: NV_ESC_RM_ALLOC, class_id: 0xc2, process: {role: host}}
