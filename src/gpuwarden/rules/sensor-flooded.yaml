version: 1
id: sensor-flooded
title: A container sends more than its budget of records
severity: medium
description: >
  The container made far more different driver calls than a large job's start does. Its further
  routine calls are counted and not examined, while dangerous ones still come through, and other
  containers lose nothing. One finding stands for a whole flood.
events: [sensor.flood]
match:
  process.pid: {exists: true}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} is flooding the monitor, so some
  of its calls are only counted.
advice: >
  Find out what the program is: a flood can be meant to hide something. The summary counts what was
  left out as over_budget.
references: [ATT&CK T1562]
examples:
  match:
    - process: {pid: 7, comm: flooder}
  benign:
    - process: {}
