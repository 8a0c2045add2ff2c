selector: {} # every cluster that the tenant has
releases:
  - name: web
    namespace: shop
    manifests: [manifests]
    dependsOn: [shop/access]
