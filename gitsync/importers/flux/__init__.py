"""Flux: follows its Kustomizations as its controllers would, and converts what they apply."""
