resources: [issuer.yaml]
