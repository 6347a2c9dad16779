version: 1
id: gpu-memory-scanned
title: A process reads GPU memory that it never filled
severity: medium
description: >
  Memory that is allocated and copied out, with nothing written or run, can hold only what was there
  before. A search for another tenant's leftovers does this, in bulk or in sweeps. Needs --launches.
events: [gpu.memory_scan]
match:
  read_bytes: {at_least: 67108864}
escalate:
  to: high
  when: {pattern: sweeps, launches: 0}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} allocated {allocated_bytes} bytes
  and copied out {read_bytes}, having written {written_bytes} and made {launches} launches ({pattern}).
repeats: {by: [process.comm, pattern]}
advice: >
  Find out what the program is. A bandwidth test that skips its set-up looks the same, as does memory
  that a network card or a disk fills directly.
references: [ATT&CK T1005]
examples:
  match:
    - {pattern: bulk_read, read_bytes: 1073741824}
    - {pattern: sweeps, sweeps: 8, read_bytes: 67108864}
  benign:
    - {pattern: sweeps, sweeps: 8, read_bytes: 4096}
