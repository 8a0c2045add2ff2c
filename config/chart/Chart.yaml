apiVersion: v2
name: gitsync
description: Keeps Helm releases on a fleet of clusters equal to Git.
version: 0.1.0
appVersion: 0.1.0
