apiVersion: v2
name: gpuwarden
description: Runtime security for NVIDIA GPU containers, on every GPU node
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
