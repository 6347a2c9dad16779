version: 1
id: profile-module-drift
title: GPU code outside the profile
severity: medium
action: kill
description: >
  The module's hash, file and kernels are all unknown to the profile. The load has happened by the
  time that this is known.
events: [profile.drift]
match: {section: modules, unreadable: false}
message: >
  {process.comm} loaded the GPU module {item}, which the profile {profile} does not list.
advice: >
  If the image changed, learn it again. If a JIT made this code, learn with --code names.
examples:
  match:
    - {section: modules, item: 9f86d081884c7d65}
  benign:
    - {section: modules, item: a module, unreadable: true}
