selector: {}
rollout:
  - {selector: env=staging, soak: 30m}
  - {selector: env=prod, maxParallel: 1}
releases:
  - name: cert-manager
    namespace: cert-manager
    chart: {repo: "https://charts.jetstack.io", name: cert-manager, version: v1.18.2}
    values:
      crds: {enabled: true}
    overrides:
      - {selector: env=staging, version: v1.19.1} # tried here first

  - name: issuers
    namespace: cert-manager
    manifests: ["issuers/${cluster.labels.env}"]
    dependsOn: [cert-manager/cert-manager]

  - name: ingress-nginx
    namespace: ingress
    chart: {repo: "https://kubernetes.github.io/ingress-nginx", name: ingress-nginx, version: 4.x}
    values:
      controller:
        replicaCount: ${cluster.vars.ingressReplicas}
    driftIgnore:
      - {kind: Deployment, name: ingress-nginx-controller, paths: [spec.replicas], keep: true} # an autoscaler's

  - name: monitoring
    namespace: monitoring
    chart:
      repo: https://prometheus-community.github.io/helm-charts
      name: kube-prometheus-stack
      version: ">=75"
    valuesFiles:
      - values/monitoring.yaml
      - {path: "values/${cluster.name}/monitoring.yaml", optional: true}
    valuesFrom:
      - {secret: alertmanager-values, optional: true}
    drift: warn
