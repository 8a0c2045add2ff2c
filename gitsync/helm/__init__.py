"""The helm process, and the redaction of what it says."""
