"""The loop that `run` and `sync` share: snapshots and clusters in, keys through the queue, steps out."""
