"""From a reference to exact bytes: repositories, charts, SOPS files, Kustomize, and the fleet at earlier commits."""
