"""What the daemon knows of the whole fleet, the same on every replica."""
