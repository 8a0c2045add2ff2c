"""Trees and blobs, read from a repository's objects."""
