name: staging
labels: {env: staging, region: eu}
vars: {domain: staging.example.com, ingressReplicas: 1}
---
name: prod-eu
labels: {env: prod, region: eu}
vars: {domain: eu.example.com, ingressReplicas: 3}
---
name: prod-us
labels: {env: prod, region: us}
vars: {domain: us.example.com, ingressReplicas: 2}
