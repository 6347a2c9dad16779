version: 1
id: driver-handle-guessing
title: A tenant is guessing driver handles
severity: medium
description: >
  Client handles are shared by the node and given out in order, so trying them finds other tenants'
  objects. The driver refused many different ones in a short time. One finding stands for the whole
  burst.
events: [driver.burst]
match:
  pattern: handle_guessing
repeats: {every: 0s} # the event already stands for a whole burst
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} had {distinct_calls} different
  handles refused within {window_seconds} seconds.
advice: >
  Look for findings across tenants from the same container, which would show that a guess was right.
references: [CWE-340]
examples:
  match:
    - pattern: handle_guessing
  benign:
    - pattern: fuzzing
