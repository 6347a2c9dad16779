version: 1
id: hook-runs-container-content
title: An OCI hook ran code from the container
severity: critical
action: deny
description: >
  Invariant I1. Hooks run with the runtime's privileges, before the container is confined, so a program or library
  that they take from the image or a volume gives its author the host. Reading such files is normal.
  startContainer hooks are exempt, because the OCI specification runs them from the container's files.
events: [hook.library_load, hook.exec, hook.start]
match:
  any: [{origin: container}, {source.origin: container}]
  not: {hook.stage: startContainer}
message: >
  Hook {hook.path} of container {container.id} ran {source.container_path|container_path} from the
  container's own files, with the runtime's privileges.
advice: >
  Treat the node as compromised unless you trust the image: cordon it, keep the image, and find out
  who submitted it. Upgrade the NVIDIA Container Toolkit to 1.17.8 or later, and then generate its CDI
  specs again, since old ones stay exposed. Keep the @ before ldconfig in config.toml.
references: [CVE-2025-23266, CVE-2024-0135, CVE-2024-0136, CVE-2024-0137, ATT&CK T1611]
examples:
  match:
    - {kind: hook.library_load, origin: container, hook: {stage: createContainer}}
    - {kind: hook.exec, origin: container, hook: {stage: prestart}}
    - {kind: hook.start, origin: container}
    - {kind: hook.exec, origin: anonymous, source: {origin: container, name: ldconfig}}
  benign:
    - {kind: hook.library_load, origin: host, path: /usr/lib/x86_64-linux-gnu/libc.so.6}
    - {kind: hook.exec, origin: anonymous, source: {origin: host, name: ldconfig}}
    - {kind: hook.file_open, origin: container, container_path: /etc/ld.so.conf}
    - {kind: hook.start, origin: container, hook: {stage: startContainer}}
