greeting: default
image: "" # makes a Deployment; see gitsync.sandbox.node for images that never start
objects: [] # more manifests, passed through tpl
hooks: "" # the events of a hook that runs until the test lets it finish
testImage: ""
