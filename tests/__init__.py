"""How the tests are built.

A case that needs no cluster belongs in a table of `pure`, or in `offline` if it runs a command. `cluster` has real API
servers, `pods` a real kubelet, and `system` the image and the unit. Tests wait on conditions, never on the clock.
Commands and daemons are forked from a process that has done the imports, and `fleet.conditions` moves their time of day
or shortens their timers.

Each worker keeps its control planes, and empties them through etcd after each test. No container runs there: the
pretend node of `gitsync.sandbox.node` reports the pods, and a test compares its reports with the real kubelet's. Fleets
have `settle: 0s`, except in `pods`.

The property tests in `pure` drive the real loader, reconciler and planner through random histories. An oracle that
reads only the files as written checks each step. `test_guard_removal` requires one of them to fail without each guard.

`stored/COMMIT` has all that a released commit left on two clusters, and `cluster/test_stored_fleets.py` requires that
today's code takes it over without a write. For a release that changes a stored format, add one with `support.recorder`.
Never edit one. Its `age.key` is made for it, and guards nothing.
"""
