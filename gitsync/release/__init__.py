"""One release: the helm process, its render, and the change set that compares the render with a cluster."""
