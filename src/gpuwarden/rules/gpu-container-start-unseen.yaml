version: 1
id: gpu-container-start-unseen
title: A GPU container started unseen
severity: low
description: >
  The container began during the watch, under a runtime that gpuwarden does not know, so whatever its
  hooks did was missed.
events: [hook.unseen]
match:
  cause: unknown_runtime
message: Container {container.id} uses the GPU, and no known runtime started it.
advice: Find the runc or crun that its engine uses, and name it with --runtime-path.
examples:
  match:
    - {cause: unknown_runtime, container: {id: a}}
  benign:
    - {cause: before_watch, container: {id: a}}
