"""Is this device to be trusted? Small random models on it, against the same on the CPU."""
