"""One file for each kind of step that changes a release. `gitsync.applier` runs them."""
