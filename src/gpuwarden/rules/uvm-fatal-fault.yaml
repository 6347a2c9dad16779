version: 1
id: uvm-fatal-fault
title: A program made a fatal access to unified memory
severity: low
description: >
  UVM could not serve a fault, usually because of a bad pointer. One finding stands for all the
  threads that faulted together.
events: [gpu.uvm]
match:
  report: fatal_fault
  repeat: false
message: >
  {process.comm} (pid {process.pid}) had a fatal {access} fault on the {processor} ({reason}).
advice: >
  Tell the program's owner. Many of these in a minute raise gpu-fault-burst.
examples:
  match:
    - {report: fatal_fault}
  benign:
    - {report: fatal_fault, repeat: true}
    - {report: activity, gpu_faults: 1000000}
