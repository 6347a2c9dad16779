version: 1
id: profile-hook-drift
title: A hook outside the profile
severity: medium
description: >
  A hook ran for this image, or ran or did something, that its profile does not list.
events: [profile.drift]
match: {section: hooks}
message: >
  The profile {profile} does not list the hook {item}.
advice: >
  If the toolkit was upgraded or moved, learn again. Otherwise look at the hook's other findings.
examples:
  match:
    - {section: hooks, item: /opt/hook}
  benign:
    - {section: driver}
