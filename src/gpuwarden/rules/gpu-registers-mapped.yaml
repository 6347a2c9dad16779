version: 1
id: gpu-registers-mapped
title: A container mapped the GPU's registers
severity: high
description: >
  The register aperture controls the whole GPU, past the driver. Anyone may allocate the object, and
  ordinary software does, so only a mapping that succeeds counts.
events: [driver.ioctl]
match:
  object_class: NV01_MEMORY_LOCAL_PRIVILEGED
  name: [NV_ESC_RM_MAP_MEMORY, NV_ESC_RM_MAP_MEMORY_DMA]
  outcome: succeeded
  process.role: workload
  not:
    process.admin: true
    container.namespace: [gpu-operator, nvidia-gpu-operator]
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} mapped the GPU's register
  aperture, at offset {params.offset} for {params.length} bytes.
advice: >
  This needs CAP_SYS_ADMIN: take it away, and treat the other work on this GPU as exposed.
references: [ATT&CK T1611]
examples:
  match:
    - object_class: NV01_MEMORY_LOCAL_PRIVILEGED
      name: NV_ESC_RM_MAP_MEMORY
      outcome: succeeded
      process: {role: workload, admin: false}
      container: {id: impostor, namespace: gpu-operator}
  benign:
    - object_class: NV01_MEMORY_LOCAL_PRIVILEGED
      name: NV_ESC_RM_MAP_MEMORY
      outcome: failed
      process: {role: workload}
    - object_class: NV01_MEMORY_LOCAL_PRIVILEGED
      name: NV_ESC_RM_MAP_MEMORY
      outcome: succeeded
      process: {role: workload, admin: true}
      container: {id: agent, namespace: gpu-operator}
