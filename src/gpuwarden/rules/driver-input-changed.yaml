version: 1
id: driver-input-changed
title: An ioctl's input changed while the driver had it
severity: medium
description: >
  A field that the driver leaves alone differed between entry and exit, or the driver's own copy
  differed from what the caller's memory had shown. Another thread was rewriting the argument, which
  is how a call is hidden from a monitor.
events: [driver.ioctl]
match:
  anomalies: [input_changed, copies_differ]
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
    - {anomalies: [copies_differ], changed_inputs: [block]}
  benign:
    - results: {hObjectNew: 1}
