"""What keeps `watch` going unattended. Nothing here makes the sensor's thread wait for I/O."""
