version: 1
id: hook-changes-host-mounts
title: An OCI hook changed the host's mounts
severity: low
escalate: {to: medium, when: {hook.vendor: nvidia}}
description: >
  Invariant I7. NVIDIA's hooks mount only in the container's mount namespace, or in one of their own.
  A mount that reaches the host by shared propagation is a known leak, and does not count.
events: [hook.mount]
match:
  host_namespace: true
message: >
  Hook {hook.path} of container {container.id} changed the host's mounts at {path} ({operation}).
advice: Compare findmnt with a healthy node's. Network hooks of other vendors do this by design.
references: [CVE-2024-0132, ATT&CK T1611]
examples:
  match:
    - {host_namespace: true, operation: unmount, hook: {vendor: nvidia}}
  benign:
    - {host_namespace: false, operation: bind, hook: {vendor: nvidia, stage: prestart}}
