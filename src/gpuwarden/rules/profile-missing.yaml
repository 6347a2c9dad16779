version: 1
id: profile-missing
title: A GPU workload has no profile
severity: low
description: >
  Profiles are in force, and none selects this workload. Renaming an image must not be a silent way
  out of its profile.
events: [profile.missing]
message: >
  No profile selects {container.image|container.id|process.comm}, which uses the GPU.
advice: >
  Learn a profile for it, or add --profile default to cover every other image.
examples:
  match:
    - {container: {id: a, image: other}}
  benign:
    - {kind: profile.drift}
