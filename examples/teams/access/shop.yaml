# All that the shop's releases may do. gitsync acts as this account for them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: deployer
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: deployer
rules:
  - apiGroups: [""]
    resources: [secrets] # Helm keeps its records in these
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: ["", apps, batch, autoscaling, networking.k8s.io]
    resources:
      [configmaps, services, persistentvolumeclaims, deployments, statefulsets, jobs, cronjobs, horizontalpodautoscalers, ingresses]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: ["", apps]
    resources: [pods, pods/log, events, replicasets, resourcequotas] # to say why a release is not ready, or would not fit
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer}
subjects:
  - {kind: ServiceAccount, name: deployer, namespace: shop}
