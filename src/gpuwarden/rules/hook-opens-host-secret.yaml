version: 1
id: hook-opens-host-secret
title: An NVIDIA hook opened a disk or a secret of the host
severity: high
description: >
  Invariant I5. The toolkit needs no block device, no raw memory and no credential. The list of
  secrets holds the usual places only.
events: [hook.file_open]
match:
  hook.vendor: nvidia
  not: [{hook.stage: startContainer}, {access: path}]
  any:
    - file_type: block_device
    - {filesystem: proc, name: [mem, kcore]}
    - origin: host
      path:
        glob:
          - /dev/mem
          - /etc/*shadow*
          - /etc/ssh/ssh_host_*_key
          - /etc/kubernetes/*
          - /etc/rancher/*
          - /var/lib/kubelet/kubeconfig
          - /var/lib/kubelet/pki/*
          - /var/lib/kubelet/pods/*/volumes/kubernetes.io~secret/*
          - /var/lib/kubelet/pods/*/volumes/kubernetes.io~projected/*
          - "*/.ssh/*"
          - "*/.kube/config"
          - "*/.docker/config.json"
          - "*/.aws/credentials"
message: "{process.comm}, under hook {hook.path} of container {container.id}, opened {path}."
advice: >
  NVIDIA's hooks never do this, so other code may be running inside this one. Look for other findings
  of this container, keep the image, and check the hook's program and any wrapper around it.
  Rotate the secret.
references: [CVE-2024-0136, ATT&CK T1552.001, ATT&CK T1006]
examples:
  match:
    - {hook: {vendor: nvidia}, origin: host, path: /etc/shadow}
    - {hook: {vendor: nvidia}, origin: container, file_type: block_device}
  benign:
    - {hook: {vendor: nvidia}, origin: host, path: /etc/passwd}
    - {hook: {vendor: nvidia}, origin: container, path: /etc/shadow}
    - {hook: {vendor: nvidia}, origin: host, file_type: block_device, access: path}
    - {hook: {vendor: other}, origin: host, path: /etc/kubernetes/kubelet.conf}
