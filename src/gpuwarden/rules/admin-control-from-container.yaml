version: 1
id: admin-control-from-container
title: A container sent an admin-only control to the GPU driver
severity: medium
description: >
  The driver reserves these controls for CAP_SYS_ADMIN, or for the MIG configuration capability.
  They change state that all of a GPU's tenants share, such as its compute mode, ECC and MIG layout,
  or they dump driver state. An attempt counts. The GPU Operator's agents are known by their
  namespace together with CAP_SYS_ADMIN over the host.
events: [driver.ioctl]
match:
  process.role: workload
  control_id: {exists: true}
  any:
    - privilege: admin
    - control:
        - NV2080_CTRL_CMD_GPU_SET_PARTITIONS
        - NVC637_CTRL_CMD_EXEC_PARTITIONS_CREATE
        - NVC637_CTRL_CMD_EXEC_PARTITIONS_DELETE
  not:
    process.admin: true
    container.namespace: [gpu-operator, nvidia-gpu-operator]
message: >
  {process.comm} in container {container.id} sent {control|control_id}, which only an administrator
  may use (result {status|error}).
advice: >
  Node agents such as DCGM and the MIG manager do this. In a tenant's container, NV_OK means that it
  holds CAP_SYS_ADMIN, which you should take away; a refusal may mean that it is probing the driver.
references: [CWE-250]
examples:
  match:
    - {privilege: admin, control_id: 0x20800130, process: {role: workload}}
    - privilege: admin
      control_id: 0x20800130
      process: {role: workload, admin: false}
      container: {id: impostor, namespace: gpu-operator}
  benign:
    - {privilege: admin, control_id: 0x20800130, process: {role: host}}
    - {privilege: admin, control_id: 0x20800130, process: {role: hook}}
    - {privilege: user, control_id: 0x20800110, process: {role: workload}}
    - privilege: admin
      control_id: 0x20800130
      process: {role: workload, admin: true}
      container: {id: agent, namespace: gpu-operator}
