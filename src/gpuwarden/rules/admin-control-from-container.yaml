version: 1
id: admin-control-from-container
title: A container sent an admin-only control to the GPU driver
severity: medium
description: >
  The driver reserves these controls for CAP_SYS_ADMIN. They change state that all of a GPU's tenants
  share, such as its compute mode, ECC and MIG layout, or they dump driver state. An attempt counts.
events: [driver.ioctl]
match:
  privilege: admin
  control_id: {exists: true}
  process.role: workload
message: >
  {process.comm} in container {container.id} sent {control|control_id}, which only an administrator
  may use (result {status|error}).
advice: >
  Node agents such as DCGM and the MIG manager do this. In a tenant's container, NV_OK means that it
  holds CAP_SYS_ADMIN, which you should take away; a refusal may mean that it is probing the driver.
examples:
  match:
    - privilege: admin
      control_id: 0x20800130
      process: {role: workload}
      container: {id: tenant}
  benign:
    - {privilege: admin, control_id: 0x20800130, process: {role: host}}
    - {privilege: admin, control_id: 0x20800130, process: {role: hook}, container: {id: tenant}}
    - {privilege: user, control_id: 0x20800110, process: {role: workload}, container: {id: tenant}}
