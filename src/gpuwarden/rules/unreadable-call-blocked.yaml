version: 1
id: unreadable-call-blocked
title: A driver call was blocked because it could not be read
severity: medium
description: >
  A deny rule applied to the caller, and the kernel could not read which class or control the call
  named. The driver could have, so letting it through would be a way around every such rule.
events: [driver.ioctl]
match: {verdict.unreadable: true}
message: >
  {process.comm} sent {name|number} from memory that could not be read, where the rule
  {verdict.rule} applies.
advice: >
  libcuda writes each call just before it sends it, so this is a bad pointer or an attempt to slip
  past the rule. With bpf in the kernel's lsm= list, pages that are merely not resident are read.
examples:
  match:
    - {verdict: {rule: no-debuggers, unreadable: true}}
  benign:
    - {verdict: {rule: no-debuggers}}
    - {payload: unreadable}
