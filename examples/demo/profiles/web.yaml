selector: {}
rollout:
  - selector: env=staging # the canary: a change that fails here goes no further
  - selector: env=prod
releases:
  - name: web
    namespace: shop
    chart: charts/web
    timeout: 10s # short, so that the demo's bad image fails quickly
    valuesFiles: [values/web.yaml]
    values:
      host: shop.${cluster.vars.domain}
