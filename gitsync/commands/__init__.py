"""What each command does. Its flags are in `gitsync.cli`."""
