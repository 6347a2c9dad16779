version: 1
id: gpu-code-reads-unwritten-memory
title: GPU code reads on-chip memory that it never writes
severity: low
description: >
  A kernel that loads shared or local memory and stores none gets what an earlier kernel left there.
  This is a static signal: it says what the code could do, and not that it ran.
events: [gpu.module_load]
match:
  signals: [unwritten-shared-read, unwritten-local-read]
escalate:
  to: medium
  when: {provenance: anonymous}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} loaded {sha256}, in which a kernel
  may read memory that nothing wrote.
advice: >
  Run gpuwarden inspect on the file. A forgotten initialisation looks the same as a search for
  another kernel's leftovers, so weigh it against what else the container does.
references: [CVE-2023-4969]
examples:
  match:
    - {signals: [unwritten-shared-read], provenance: file, source: /app/probe}
    - {signals: [hash-rounds, unwritten-local-read], provenance: anonymous}
    - {signals: [unwritten-shared-read], source: /app/libcublasLt.so.12}
  benign:
    - {signals: [], provenance: anonymous}
