version: 1
id: uvm-process-memory-access
title: A process used UVM's debugger access to memory
severity: medium
description: >
  These commands read and write the managed memory behind a UVM file, and holding the file is the
  only check. cuda-gdb uses them; ordinary work does not. An attempt counts. Access from another
  container of the owner's pod is silent.
events: [driver.ioctl]
match:
  name: [UVM_TOOLS_READ_PROCESS_MEMORY, UVM_TOOLS_WRITE_PROCESS_MEMORY]
  not: {owner.relation: same_pod}
escalate:
  to: high
  when: {any: [{name: UVM_TOOLS_WRITE_PROCESS_MEMORY}, {owner.relation: foreign}]}
repeats: {by: [process.exe, name, outcome, owner.container.id, owner.process.pid]}
message: >
  {process.comm} (pid {process.pid}) in {container.id|process.role} sent {name} for {params.size}
  bytes at {params.targetVa} (result {status|error|outcome}; other owner:
  {owner.container.id|owner.process.role}).
advice: >
  If nobody is debugging, stop the process, and find how it came by the descriptor.
references: [ATT&CK T1055]
examples:
  match:
    - name: UVM_TOOLS_READ_PROCESS_MEMORY
  benign:
    - name: UVM_MIGRATE
    - {name: UVM_TOOLS_READ_PROCESS_MEMORY, owner: {relation: same_pod}}
