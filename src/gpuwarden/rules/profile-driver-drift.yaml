version: 1
id: profile-driver-drift
title: A driver operation outside the profile
severity: medium
action: deny
description: >
  The workload asked the driver for something that its profile does not list. An attempt counts.
events: [profile.drift]
match: {section: driver, unreadable: false}
message: >
  {process.comm} asked the driver for {item}, which the profile {profile} does not list.
advice: >
  If this is wanted, add the event's role to the profile's driver.roles, or the operation to
  driver.operations.
examples:
  match:
    - {section: driver, item: NV83DE_CTRL_CMD_DEBUG_READ_MEMORY, role: core-dump}
  benign:
    - {section: driver, item: NV_ESC_RM_CONTROL, unreadable: true}
