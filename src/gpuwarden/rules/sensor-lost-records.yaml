version: 1
id: sensor-lost-records
title: The monitor lost records
severity: low
description: >
  Something happened that could not be reported or examined. It is medium if a ring was full, as
  that can cost any container's records. Each cause is reported once, until it has paused for a minute.
events: [sensor.loss]
match:
  repeat: false
escalate: {to: medium, when: {cause: ring_full}}
message: >
  The sensor lost {lost} or more records ({cause}).
advice: >
  For ring_full, give gpuwarden more CPU and check that its output is being read. For over_budget,
  the finding sensor-flooded names the container.
references: [ATT&CK T1562]
examples:
  match:
    - {cause: ring_full, lost: 12}
  benign:
    - {cause: ring_full, lost: 12, repeat: true}
