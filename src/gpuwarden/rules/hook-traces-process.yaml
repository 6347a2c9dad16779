version: 1
id: hook-traces-process
title: An NVIDIA hook traced a process
severity: high
description: Invariant I5. This covers ptrace, and reads and writes of another process's memory.
events: [hook.ptrace]
match:
  hook.vendor: nvidia
  not: {hook.stage: startContainer}
message: >
  {process.comm}, under hook {hook.path} of container {container.id}, used {operation} on pid {target}.
advice: >
  NVIDIA's hooks never do this, so other code may be running inside this one. Look for other findings
  of this container, keep the image, and check the hook's program and any wrapper around it.
references: [CVE-2024-0136, ATT&CK T1055.008]
examples:
  match:
    - {hook: {vendor: nvidia}, operation: ptrace, request: 16}
  benign:
    - {hook: {vendor: other}, operation: ptrace}
