"""From the files of a fleet repository to an immutable snapshot of what every cluster should run."""
