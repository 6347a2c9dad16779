version: 1
id: driver-client-used-by-another-tenant
title: A driver client was used by a tenant that did not create it
severity: medium
description: >
  Whoever has the open driver file has the clients or the UVM address space made through it, with
  all their memory. Success means that a descriptor crossed tenants; a refusal, that a handle was
  known or guessed.
events: [driver.ioctl]
match:
  owner: {exists: true}
  owner.relation: foreign
  owner.repeat: false
escalate: {to: high, when: {outcome: succeeded}}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} sent {control|name} through a
  client or file that {owner.process.comm} (pid {owner.process.pid}) in
  {owner.container.id|owner.process.role} created (result {status|error|outcome}).
advice: >
  Find how the descriptor travelled: a shared Unix socket, a shared PID namespace, or inheritance.
references: [CWE-403]
examples:
  match:
    - owner: {relation: foreign}
  benign:
    - owner: {relation: same_pod}
    - owner: {relation: unknown}
    - owner: {relation: foreign, repeat: true}
