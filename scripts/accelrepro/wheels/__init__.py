"""`accelrepro wheels`: what to carry to a machine that has a vendor's torch and no network."""
