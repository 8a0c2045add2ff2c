"""Pure functions over Kubernetes objects: parse, marks, diff and drift."""
