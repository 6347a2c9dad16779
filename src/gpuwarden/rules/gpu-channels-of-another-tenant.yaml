version: 1
id: gpu-channels-of-another-tenant
title: A call named another tenant's GPU channels
severity: medium
description: >
  Disabling, binding or registering a channel can stop its owner's work or redirect its state. CUDA
  does these things only to its own channels. An attempt counts.
events: [driver.ioctl]
match:
  target: {exists: true}
  target.access: channels
  target.relation: foreign
  target.repeat: false
escalate: {to: high, when: {outcome: succeeded}}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} aimed {control|name} at the
  channels of {target.process.comm} (pid {target.process.pid}) in
  {target.container.id|target.process.role} (result {status|error|outcome}).
advice: >
  Unless the caller is an MPS server, stop it, and check whether the owner's work has stalled.
references: [ATT&CK T1499]
examples:
  match:
    - target: {access: channels, relation: foreign}
  benign:
    - target: {access: channels, relation: same_pod}
