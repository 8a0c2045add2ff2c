# Helm takes a post-renderer only as a plugin.
apiVersion: v1
type: postrenderer/v1
runtime: subprocess
name: gitsync
version: 1.0.0
runtimeConfig:
  platformCommand:
    - command: /bin/sh
      args: ["${HELM_PLUGIN_DIR}/post-renderer.sh"]
