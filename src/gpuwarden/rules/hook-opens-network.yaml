version: 1
id: hook-opens-network
title: An NVIDIA hook opened a network socket
severity: high
description: >
  Invariant I5. The toolkit talks only over Unix sockets, and its legacy ldconfig step stays in the
  host's network. A datagram socket after a read of the host's resolv.conf is taken for a name lookup.
events: [hook.socket]
match:
  hook.vendor: nvidia
  family: [AF_INET, AF_INET6, AF_PACKET]
  name_service: false
  not: {hook.stage: startContainer}
message: "{process.comm}, under hook {hook.path} of container {container.id}, opened an {family} socket."
advice: >
  NVIDIA's hooks never do this, so other code may be running inside this one. Look for other findings
  of this container, keep the image, and check the hook's program and any wrapper around it.
references: [CVE-2024-0137, ATT&CK T1611]
examples:
  match:
    - {hook: {vendor: nvidia}, family: AF_INET, socket_type: SOCK_STREAM}
  benign:
    - {hook: {vendor: nvidia}, family: AF_UNIX}
    - {hook: {vendor: nvidia}, family: AF_INET, socket_type: SOCK_DGRAM, name_service: true}
    - {hook: {vendor: other}, family: AF_INET}
