"""Pure functions over Kubernetes objects: parsing, diffs, drift, field owners and readiness."""
