version: 1
id: driver-ioctl-fuzzing
title: A tenant is fuzzing the GPU driver
severity: medium
description: >
  Many different calls with unknown numbers, wrong sizes or bad pointers failed in a short time.
  NVIDIA's libraries send few such calls. One finding stands for the whole burst.
events: [driver.burst]
match:
  pattern: fuzzing
repeats: {every: 0s} # the event already stands for a whole burst
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} sent {distinct_calls} different
  malformed or unknown calls within {window_seconds} seconds.
advice: >
  Stop the process, and check the kernel log. If the summary says that this driver has no table, the
  calls may merely be new.
references: [ATT&CK T1068]
examples:
  match:
    - pattern: fuzzing
  benign:
    - pattern: handle_guessing
