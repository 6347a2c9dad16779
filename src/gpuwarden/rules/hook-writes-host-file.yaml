version: 1
id: hook-writes-host-file
title: An OCI hook changed a file outside the container
severity: low
action: deny
escalate: {to: high, when: {hook.vendor: nvidia}}
description: >
  Invariant I2. NVIDIA's hooks change only the container's files, so a change on the host means that
  an image's link or a race led them out. Other vendors' hooks do keep state on the host. No
  exception holds where one of the container's links led the way.
events: [hook.write]
match:
  not: {hook.stage: startContainer}
  any:
    - link: {exists: true}
    - source.origin: host
    - origin: host
      not:
        - log: true
        - {operation: [write, create], path: {glob: /var/log/nvidia-container-*.log}}
        - {operation: write, requested: [/dev/stdout, /dev/stderr]}
        - operation: write
          file_type: char_device
          path: {glob: ["*/dev/null", "*/dev/tty", "/dev/pts/*", "*/dev/nvidia*", "*/dev/dxg"]}
        # The legacy CLI makes the driver's nodes, also under a driver root.
        - operation: [mknod, mkdir, chmod, chown, remove]
          path: {glob: "*/dev/nvidia*"}
        - operation: [mkdir, symlink, remove]
          path: {glob: ["*/dev/char", "*/dev/char/[0-9]*:[0-9]*"]}
        - operation: write
          filesystem: proc
          path: {glob: ["*/proc/[0-9]*", "*/proc/driver/nvidia*"]}
        - operation: write
          filesystem: [cgroup, cgroup2]
          name: [devices.allow, devices.deny]
message: >
  Hook {hook.path} of container {container.id} changed {path}, which is not the container's
  ({operation}).
advice: >
  For an NVIDIA hook, check that file for tampering, keep the image, and look in it for links that
  lead out of its root. Upgrade the NVIDIA Container Toolkit to 1.19.1 or later. For another vendor's
  hook this may be its job; if so, add an exception for the path in an override.
references: [CVE-2024-0133, CVE-2024-0134, CVE-2024-0135, CVE-2025-23267, CVE-2026-24260, ATT&CK T1611]
examples:
  match:
    - {origin: host, operation: create, path: /etc/ld.so.conf.d/00-nvcr-1.conf}
    - {origin: host, operation: create, path: /dev/nvidia0}
    - {origin: host, operation: symlink, path: /dev/char/195:0, link: /usr/lib}
    - {origin: unknown, operation: symlink, path: /proc/1/root/etc/x, link: /usr/lib}
    - {origin: container, operation: link, source: {origin: host, path: /etc/shadow}}
    - {origin: host, filesystem: proc, path: /proc/sys/kernel/core_pattern}
    - {origin: host, filesystem: cgroup, name: release_agent}
  benign:
    - {origin: container, operation: rename, path: /etc/ld.so.cache, source: {origin: container}}
    - {origin: host, file_type: char_device, path: /dev/null}
    - {origin: host, operation: mknod, path: /run/nvidia/driver/dev/nvidia-uvm}
    - {origin: host, operation: symlink, path: "/dev/char/195:255"}
    - {origin: host, filesystem: cgroup, name: devices.allow}
    - {origin: host, operation: create, path: /data/toolkit.log, log: true}
    - {origin: anonymous, operation: chmod, path: "memfd:ldconfig"}
