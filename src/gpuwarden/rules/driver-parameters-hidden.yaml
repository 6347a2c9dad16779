version: 1
id: driver-parameters-hidden
title: The driver accepted parameters that could not be examined
severity: low
description: >
  The driver read memory that the sensor could read neither before nor after the call, or the
  parameters were serialised and have no C layout. Other rules cannot tell whom such a call reached.
events: [driver.ioctl]
match:
  any:
    - {payload: unreadable, outcome: unknown}
    - {anomalies: [unreadable_block, serialised], outcome: succeeded}
    # A wrapper that could be read is reported as the call inside it.
    - {name: NV_ESC_IOCTL_XFER_CMD, outcome: succeeded, process.pid: {exists: true}}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} sent {control|class|name} with
  parameters that could not be examined.
advice: >
  Once may be chance, under memory pressure. If it repeats, find out what the program is.
references: [ATT&CK T1562]
examples:
  match:
    - payload: unreadable
    - {anomalies: [serialised], outcome: succeeded}
    - {name: NV_ESC_IOCTL_XFER_CMD, outcome: succeeded, process: {pid: 7}}
  benign:
    - {payload: unreadable, outcome: failed}
    - {anomalies: [unreadable_block], outcome: failed}
    - {name: NV_ESC_RM_CONTROL, wrapped: true, outcome: succeeded, process: {pid: 7}}
