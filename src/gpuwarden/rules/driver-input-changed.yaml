version: 1
id: driver-input-changed
title: An ioctl's input changed while the driver had it
severity: medium
description: >
  A field that the driver leaves alone differed between entry and exit. Another thread was rewriting
  the argument, which is how a call is hidden from a monitor.
events: [driver.ioctl]
match:
  anomalies: input_changed
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} changed {changed_inputs} during
  {control|class|name} (result {status|error|outcome}).
advice: >
  The driver may have seen other values than the event shows. Distrust this process's other events
  too.
references: [CWE-367]
examples:
  match:
    - {anomalies: [input_changed], changed_inputs: [cmd]}
  benign:
    - results: {hObjectNew: 1}
