"""Real local control planes, for the demo, the tests and the benchmarks. No container runs on them."""
