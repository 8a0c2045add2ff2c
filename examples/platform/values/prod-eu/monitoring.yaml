prometheus:
  prometheusSpec:
    retention: 30d
