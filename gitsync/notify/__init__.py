"""Tells people how their pushes fare: commit statuses on the forge, and notifications."""
