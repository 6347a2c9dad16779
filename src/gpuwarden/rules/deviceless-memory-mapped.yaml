version: 1
id: deviceless-memory-mapped
title: Deviceless memory was handed to UVM
severity: high
description: >
  Mapping memory that belongs to no GPU makes unfixed drivers dereference a null pointer, and the
  oops opens a use-after-free. An attempt counts.
events: [driver.ioctl]
match:
  object_class: NV01_MEMORY_DEVICELESS
  name: UVM_MAP_EXTERNAL_ALLOCATION
escalate: {to: critical, when: {anomalies: never_returned}}
repeats: {by: [process.exe, outcome]}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} asked UVM to map the deviceless
  memory {params.hMemory} (result {status|error|outcome}).
advice: >
  Stop the process, and look for an oops in the kernel log. 'gpuwarden audit' says whether this
  driver has the fix.
references: [CVE-2025-23300, CVE-2025-23280]
examples:
  match:
    - {name: UVM_MAP_EXTERNAL_ALLOCATION, object_class: NV01_MEMORY_DEVICELESS}
  benign:
    - {name: UVM_MAP_EXTERNAL_ALLOCATION, object_class: NV01_MEMORY_LOCAL_USER}
    - {name: NV_ESC_RM_FREE, object_class: NV01_MEMORY_DEVICELESS}
