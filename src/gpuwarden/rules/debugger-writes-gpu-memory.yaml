version: 1
id: debugger-writes-gpu-memory
title: A debugger write to GPU memory
severity: high
description: >
  These controls change a context's data or code from outside. Every CUDA context allocates a debugger
  object and sets its exception mask, but ordinary work never writes through it. An attempt counts.
events: [driver.ioctl]
match:
  control:
    - NV83DE_CTRL_CMD_DEBUG_WRITE_MEMORY
    - NV83DE_CTRL_CMD_DEBUG_WRITE_BATCH_MEMORY
    - NV83DE_CTRL_CMD_WRITE_SURFACE
message: >
  {process.comm} asked the driver to write GPU memory through a debugger object
  ({control}, result {status|error}).
advice: >
  cuda-gdb and compute-sanitizer do this. If nobody is debugging in this container, stop the process
  and check the other workloads that run on this GPU under the same user id.
references: [ATT&CK T1055]
examples:
  match:
    - {control: NV83DE_CTRL_CMD_DEBUG_WRITE_MEMORY, status: NV_OK}
    - {control: NV83DE_CTRL_CMD_WRITE_SURFACE, status: NV_ERR_INSUFFICIENT_PERMISSIONS}
  benign:
    - {class: GT200_DEBUGGER, status: NV_OK}
    - {control: NV83DE_CTRL_CMD_DEBUG_SET_EXCEPTION_MASK}
    - {control: NV83DE_CTRL_CMD_DEBUG_READ_MEMORY}
