grafana:
  enabled: false
prometheus:
  prometheusSpec:
    retention: 7d
    externalLabels:
      cluster: ${cluster.name}
      region: ${cluster.labels.region}
