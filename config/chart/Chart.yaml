apiVersion: v2
name: gitsync
description: Keeps Helm releases on a fleet of clusters equal to Git.
version: 0.2.0
appVersion: 0.2.0
