"""Argo CD: converts Applications. Their charts and manifests stay in the repositories where they are."""
