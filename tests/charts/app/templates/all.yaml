apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  greeting: {{ .Values.greeting | default "deleted" | quote }}
  {{- with .Values.echo }}
  echo: {{ toJson . | quote }}
  {{- end }}
{{- with .Values.image }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}
spec:
  replicas: 1
  selector:
    matchLabels: {app: {{ $.Release.Name }}}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: {{ $.Release.Name }}}
    spec:
      hostNetwork: false
      containers:
        - name: app
          image: {{ . }}
          env: [{name: EMPTY, value: ""}]
          ports: [{containerPort: 80}]
          resources:
            requests: {cpu: 0.5, memory: 1024Mi}
{{- end }}
{{- range .Values.objects }}
---
{{ tpl (toYaml . | replace "'{{" "{{" | replace "}}'" "}}") $ }}
{{- end }}
{{- with .Values.hooks }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $.Release.Name }}-hook
  annotations:
    helm.sh/hook: {{ . | quote }}
    sandbox.gitsync.dev/hold: "true"
spec:
  restartPolicy: Never
  containers: [{name: hook, image: hook}]
{{- end }}
{{- with .Values.testImage }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $.Release.Name }}-test
  annotations: {helm.sh/hook: test}
spec:
  restartPolicy: Never
  containers: [{name: test, image: {{ . }}}]
{{- end }}
