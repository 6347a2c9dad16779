version: 1
id: hook-mounts-unexpected
title: An OCI hook made a mount that no driver needs
severity: low
action: deny
escalate: {to: high, when: {hook.vendor: nvidia}}
description: >
  Invariant I3. NVIDIA's hooks mount only into the container, and only a new tmpfs or proc, the
  driver's files, devices and sockets, ldconfig, or a regular file of the container. The source is
  that of the mount as attached, so a link that was swapped during the call cannot hide it.
events: [hook.mount]
match:
  operation: [mount, bind, move]
  not:
    - hook.stage: startContainer
    - {operation: move, path: /} # in place of pivot_root
  any:
    - origin: host
    - link: {exists: true}
    - source.origin: anonymous
      not: {source.filesystem: [tmpfs, proc]}
    - source.origin: container
      source.file_type: directory
      not: {source.container_path: /, container_path: /}
    - source.origin: host
      not:
        - source.name:
            glob: ["lib*.so*", "*nvidia*", nv-fabricmanager, "ldconfig*", "gsp*.bin", nvoptix.bin, nvcubins.bin]
          not: {source.file_type: [directory, block_device, socket]}
        - source.path:
            glob:
              - "*/dev/dxg"
              - "*/dev/dri/*"
              - "*/dev/nv[ghms]*"
              - "*/dev/tegra*"
              - "*/dev/nvidia-caps-imex-channels/channel*"
          not: {source.file_type: [directory, block_device]}
        - source.path:
            glob:
              - "*/nvidia-persistenced/socket"
              - "*/nvidia-fabricmanager/socket"
              - "*/dev/nvidia-caps" # the whole folder, for a container that manages or monitors MIG
              - "*/proc/driver/nvidia/*"
              - "*/tmp/nvidia-mps"
              - "*/firmware/nvidia/*"
message: >
  Hook {hook.path} of container {container.id} mounted {source.path} on {container_path|path}.
advice: >
  For an NVIDIA hook, assume that the container can read and change what was mounted: stop it, keep the
  image, and rotate any secret under that path. Upgrade the NVIDIA Container Toolkit to 1.17.4 or later,
  and leave allow-cuda-compat-libs-from-container off. Another vendor's hook may do this by design.
references: [CVE-2024-0132, CVE-2025-23359, ATT&CK T1611]
examples:
  match:
    - {origin: container, source: {origin: host, path: /, file_type: directory}}
    - {origin: container, source: {origin: host, name: libx.so.1, file_type: directory}}
    - {origin: container, source: {origin: host, name: shadow, file_type: file}}
    - {origin: container, source: {origin: host, path: /dev/nvme0n1, file_type: block_device}}
    - {origin: container, source: {origin: host, name: libc.so.6}, link: /usr/local/cuda/compat}
    - {origin: container, operation: mount, source: {origin: anonymous, filesystem: sysfs}}
    - {origin: container, operation: move, source: {origin: host, path: /data}}
    - {origin: host, operation: mount, source: {origin: anonymous, filesystem: tmpfs}}
  benign:
    - {origin: container, operation: mount, source: {origin: anonymous, filesystem: proc}}
    - {origin: container, source: {origin: host, name: libcuda.so.575.64.03, file_type: file}}
    - {origin: container, source: {origin: host, name: nvidiactl, file_type: char_device}}
    - {origin: container, source: {origin: host, path: /run/nvidia-persistenced/socket, file_type: socket}}
    - {origin: container, source: {origin: host, path: "/proc/driver/nvidia/gpus/0000:01:00.0", file_type: directory}}
    - {origin: container, source: {origin: host, path: /dev/nvidia-caps, file_type: directory}}
    - {origin: container, source: {origin: host, path: /dev/nvidia-caps-imex-channels/channel0, file_type: char_device}}
    - {origin: container, source: {origin: host, name: nvcubins.bin, file_type: file}}
    - {origin: container, source: {origin: container, file_type: file}}
    - {origin: container, container_path: /, source: {origin: container, container_path: /, file_type: directory}}
    - {origin: host, operation: move, path: /, source: {origin: container}}
