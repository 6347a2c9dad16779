version: 1
id: driver-answer-forged
title: A new driver client seemed to get another tenant's handle
severity: high
description: >
  The driver does not give out a handle that is in use. Its answer is read from the caller's memory,
  so the caller has most likely overwritten it, to pass for the owner of that client.
events: [driver.ioctl]
match:
  anomalies: handle_in_use
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} claimed to have been given the
  client {target.client}, which {target.process.comm} (pid {target.process.pid}) in
  {target.container.id|target.process.role} still holds.
advice: >
  Stop the process, and distrust its other events. Its next calls probably name that client.
references: [CWE-367]
examples:
  match:
    - {anomalies: [handle_in_use], target: {relation: foreign}}
  benign:
    - {class: NV01_ROOT, status: NV_OK}
