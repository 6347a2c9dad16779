version: 1
id: driver-owner-in-doubt
title: A call may have crossed tenants while records were being lost
severity: low
description: >
  The object belonged to another tenant when last seen, but records were lost since, and its handle
  may have been given out again. A workload can cause such a loss on purpose.
events: [driver.ioctl]
match:
  any:
    - {target.relation: foreign_before_loss, target.repeat: false}
    - {owner.relation: foreign_before_loss, owner.repeat: false}
escalate: {to: medium, when: {outcome: succeeded}}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} sent {control|class|name} for an
  object last known to be that of {target.process.comm|owner.process.comm} in
  {target.container.id|owner.container.id|target.process.role|owner.process.role} (result
  {status|error|outcome}).
advice: >
  If that process is still running, treat this as an access across tenants, and find what caused the
  loss.
references: [ATT&CK T1562]
examples:
  match:
    - target: {relation: foreign_before_loss}
    - owner: {relation: foreign_before_loss}
  benign:
    - target: {relation: unknown}
