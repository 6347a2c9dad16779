version: 1
id: hook-leaves-process
title: A process outlived the NVIDIA hook that started it
severity: medium
description: >
  Invariant I7. The toolkit waits for all that it starts. What stays behind keeps the runtime's
  privileges. Other vendors' hooks do start daemons.
events: [hook.survivor]
match:
  hook.vendor: nvidia
  not: {hook.stage: startContainer}
message: >
  {process.comm} (pid {process.pid}) still runs after hook {hook.path} of container {container.id}
  has ended.
advice: Find out what the process is, before you end it.
references: [CVE-2025-23266, ATT&CK T1611]
examples:
  match:
    - {hook: {vendor: nvidia, stage: prestart}}
  benign:
    - {hook: {vendor: other, stage: prestart}}
