{{- $_ := required "set settings.repo to the fleet repository's URL" .Values.settings.repo }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  gitsync.yaml: |
    {{- toYaml .Values.settings | nindent 4 }}
  gitconfig: |
    [credential]
      helper = "!f() { test $1 != get || git credential-store --file /etc/gitsync/credentials/git-credentials get; }; f"
    [core]
      sshCommand = ssh -i /etc/gitsync/credentials/id -o UserKnownHostsFile=/etc/gitsync/credentials/known_hosts
