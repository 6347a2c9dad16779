version: 1
id: profile-kernel-drift
title: A kernel outside the profile
severity: low
description: >
  Libraries choose kernels by GPU and by the shape of their input, so a new one says little alone.
events: [profile.drift]
match: {section: kernels}
message: >
  {process.comm} launched the kernel {item}, which the profile {profile} does not list.
advice: >
  If this is wanted, add it to the profile's kernels, or remove that section.
examples:
  match:
    - {section: kernels, item: search}
  benign:
    - {section: modules}
