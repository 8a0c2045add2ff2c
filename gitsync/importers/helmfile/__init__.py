"""helmfile: has the real program evaluate its templates, and converts the releases."""
