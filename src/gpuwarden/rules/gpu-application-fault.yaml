version: 1
id: gpu-application-fault
title: A program faulted on the GPU
severity: low
description: >
  Almost always a bug in the program, such as an index out of range or a kernel that never ends. The
  lines that detail an exception name no process, so the finding waits for the one that does.
events: [gpu.xid]
match:
  category: application
  repeat: false
  any: [{not: {xid: 13}}, {process.pid: {exists: true}}]
message: >
  Xid {xid} ({meaning}) on GPU {pci}, from {process.comm|process.pid|source}.
advice: >
  Tell the program's owner; compute-sanitizer finds the faulting line. Many of these in a minute
  raise gpu-fault-burst.
examples:
  match:
    - {xid: 31, category: application}
    - {xid: 13, category: application, process: {pid: 7}}
  benign:
    - {xid: 13, category: application}
    - {xid: 31, category: application, repeat: true}
    - {xid: 45, category: notice}
