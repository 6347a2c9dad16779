version: 1
id: profile-cannot-judge
title: Something could not be compared with the profile
severity: low
description: >
  A call's argument or a module could not be read, so it is known neither to fit nor to drift. A
  workload can bring this about, and so can an overloaded node or a driver that has no table.
events: [profile.drift]
match: {unreadable: true}
message: >
  {process.comm} used {item}, which could not be read to compare with the profile {profile}.
advice: >
  Check the summary for losses, and that the driver's version is known.
examples:
  match:
    - {section: modules, unreadable: true}
  benign:
    - {section: modules}
