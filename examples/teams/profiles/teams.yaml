selector: env=prod
releases:
  - name: access
    namespace: shop
    manifests: [access/shop.yaml]
