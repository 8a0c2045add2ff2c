"""gitsync beside helmfile and bare helm, in one run. docs/performance.md has the method and the figures."""
