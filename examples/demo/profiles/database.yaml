selector: env=prod
releases:
  - name: database
    namespace: shop
    chart: charts/database
