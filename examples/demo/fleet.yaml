# The fleet that `gitsync demo` runs. To run it yourself: gitsync sandbox --cluster staging --cluster prod
apiVersion: gitsync.dev/v1
name: demo
