version: 1
id: debugger-operates-gpu-registers
title: A debugger operation on GPU registers
severity: medium
description: >
  This control reads and writes the registers of a debugged context. Ordinary work never sends it.
  An attempt counts. Where the debugger is known to be aimed at another process, the rule
  gpu-inspection-of-another-process decides.
events: [driver.ioctl]
match:
  control: [NV83DE_CTRL_CMD_DEBUG_EXEC_REG_OPS]
  not: {target.relation: [same_container, same_pod, both_on_host, foreign]}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} asked for register operations
  through a debugger object (result {status|error|outcome}).
advice: >
  cuda-gdb does this. If nobody is debugging, stop the process.
references: [ATT&CK T1055]
examples:
  match:
    - control: NV83DE_CTRL_CMD_DEBUG_EXEC_REG_OPS
    - {control: NV83DE_CTRL_CMD_DEBUG_EXEC_REG_OPS, target: {relation: unknown}}
  benign:
    - {control: NV83DE_CTRL_CMD_DEBUG_EXEC_REG_OPS, target: {relation: same_pod}}
    - control: NV2080_CTRL_CMD_GPU_EXEC_REG_OPS
