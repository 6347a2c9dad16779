# Ordinary CUDA work, NCCL and nvidia-smi, in any image. Hooks and GPU code differ from image to
# image, so they are not judged.
version: 1
profile: default
images:
  - "*"
driver:
  roles:
    - query
    - firmware
    - compute
    - managed-memory
    - sharing
    - process-list
