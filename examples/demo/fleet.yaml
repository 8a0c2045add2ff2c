# The fleet that `gitsync demo` runs. To run it yourself: gitsync sandbox --cluster staging --cluster prod
apiVersion: gitsync.dev/v1
name: demo
defaults:
  settle: 1s # how long new pods must stay ready; short, so that the demo moves on
