# A platform team's add-ons on three clusters. `gitsync validate examples/platform` pulls the charts.
apiVersion: gitsync.dev/v1
name: platform
protect: ["*.cert-manager.io", Prometheus.monitoring.coreos.com]
vars: {contact: platform}
defaults:
  timeout: 10m
  drift: correct
maxUninstalls: 3
