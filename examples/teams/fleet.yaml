# A platform with one team. shop-repository/ stands for the team's own repository; to check it in its place:
#   gitsync validate --include https://git.example.com/shop/deploy.git=shop-repository
apiVersion: gitsync.dev/v1
name: teams
include:
  - git: https://git.example.com/shop/deploy.git
    tenant:
      name: shop
      namespaces: [shop]
      clusters: env=prod
      serviceAccount: shop/deployer
      sources: ["oci://registry.example.com/shop/*"]
