version: 1
id: hook-runs-unexpected-program
title: An NVIDIA hook ran a program that is not the toolkit's
severity: medium
description: >
  Invariant I6. The toolkit runs itself, the utilities of the GPU Operator's wrappers, ldconfig,
  modprobe and chmod. It runs a memfd only as a sealed copy of ldconfig. The container's own programs
  are left to hook-runs-container-content.
events: [hook.exec]
match:
  hook.vendor: nvidia
  not:
    - hook.stage: startContainer
    - origin: container
    - source.origin: container
    - toolkit: true
    - name: [sh, dash, bash, busybox, coreutils, env, cat, grep, chmod, modprobe, kmod]
    - name: {glob: ["ldconfig*", ".nvidia-*-wrapped"]}
    - {sealed: true, source.name: {glob: "ldconfig*"}}
message: Hook {hook.path} of container {container.id} ran {path}.
advice: >
  If your site wraps the toolkit in a script of its own, add an exception for the script's
  programs. Otherwise find out what made the hook run it.
references: [CVE-2024-0135, ATT&CK T1059, ATT&CK T1620]
examples:
  match:
    - {hook: {vendor: nvidia}, origin: host, name: curl}
    - {hook: {vendor: nvidia}, origin: anonymous, path: "memfd:ldconfig", sealed: true}
    - {hook: {vendor: nvidia}, origin: anonymous, source: {origin: host, name: ldconfig}}
  benign:
    - {hook: {vendor: nvidia}, origin: host, name: nvidia-ctk.real, toolkit: true}
    - {hook: {vendor: nvidia}, origin: host, name: ldconfig.real}
    - {hook: {vendor: nvidia}, origin: anonymous, sealed: true, source: {origin: host, name: ldconfig}}
    - {hook: {vendor: other}, origin: host, name: iptables}
