version: 1
id: toolkit-file-changed
title: A file of the NVIDIA Container Toolkit was changed
severity: info
description: >
  Invariant I8. Whoever changes a hook's program, config.toml, a CDI spec or hooks.d gets root at the
  next container start. Installers are known only by their program's name, so their changes are
  still listed, as info.
events: [toolkit.change]
escalate:
  to: medium
  when:
    not:
      - process.role: [host, workload]
        process.exe:
          glob:
            - "*/nvidia-ctk"
            - "*/nvidia-ctk.real"
            - "*/nvidia-ctk-installer"
            - "*/nvidia-toolkit"
            - "*/nvidia-device-plugin"
            - "*/nvidia-mig-manager"
            - "*/nvidia-validator"
            - "*/gpu-kubelet-plugin"
            - "*/compute-domain-kubelet-plugin"
            - "*/nvidia-dra-plugin"
      - {process.role: host, process.exe: {glob: ["*/dpkg", "*/rpm", "*/dnf5", "*/zypper", "*/pacman", "*/snapd"]}}
      - {process.role: host, process.comm: [dnf, yum]}
      # The packages' own scripts make this link.
      - {process.role: host, process.comm: ln, operation: symlink, path: /usr/bin/nvidia-container-toolkit}
message: "{process.exe|process.comm} changed {path} ({operation})."
advice: >
  If this was no upgrade or planned change, compare the file with its package or generate it again,
  and run gpuwarden audit.
references: [CVE-2024-0135, ATT&CK T1554, ATT&CK T1546]
examples:
  match:
    - {path: /etc/cdi/nvidia.yaml, part: cdi_spec, process: {exe: /usr/bin/vim, role: host}}
  benign:
    - {kind: hook.write, origin: container, path: /etc/cdi/nvidia.yaml}
