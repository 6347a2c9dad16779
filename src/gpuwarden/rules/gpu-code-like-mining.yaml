version: 1
id: gpu-code-like-mining
title: GPU code looks like a miner's
severity: medium
description: >
  A kernel is mostly rounds of a hash function, and stores next to nothing. This is a static signal:
  password auditing and proof systems look the same.
events: [gpu.module_load]
match:
  signals: hash-rounds
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} loaded {sha256}, which has
  kernels made of hash rounds.
advice: >
  The evidence names the kernels and their file. With --launches, gpuwarden shows whether they run.
references: [ATT&CK T1496]
examples:
  match:
    - {signals: [hash-rounds]}
  benign:
    - {signals: []}
    - {signals: [unwritten-shared-read]}
