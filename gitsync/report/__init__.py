"""What people and programs are shown. Every human view is rendered from the JSON."""
