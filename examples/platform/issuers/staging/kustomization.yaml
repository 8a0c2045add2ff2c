resources: [../base]
patches:
  - target: {kind: ClusterIssuer}
    patch: |
      - op: replace
        path: /spec/acme/server
        value: https://acme-staging-v02.api.letsencrypt.org/directory
