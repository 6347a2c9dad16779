version: 1
id: driver-call-never-returned
title: A task died inside the GPU driver
severity: medium
description: >
  Even a killed task returns from its ioctl before it exits. One that does not has most likely met a
  kernel oops.
events: [driver.ioctl]
match:
  anomalies: never_returned
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} never returned from
  {control|class|name|number} on {device}.
advice: >
  Read the kernel log. After an oops in the driver, drain and restart the node.
references: [CVE-2025-23280]
examples:
  match:
    - anomalies: [never_returned]
  benign:
    - outcome: unknown
