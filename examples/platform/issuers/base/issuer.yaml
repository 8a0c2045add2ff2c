apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata:
  name: letsencrypt
spec:
  acme:
    server: https://acme-v02.api.letsencrypt.org/directory
    email: ${cluster.vars.contact}@${cluster.vars.domain}
    privateKeySecretRef: {name: letsencrypt}
    solvers:
      - http01:
          ingress: {ingressClassName: nginx}
