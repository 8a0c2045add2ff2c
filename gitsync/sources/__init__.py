"""Each repository and remote chart, polled on its own; the working tree; SOPS files."""
