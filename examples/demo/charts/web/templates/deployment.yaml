apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  strategy:
    rollingUpdate: {maxUnavailable: 0} # or helm counts a Deployment with one missing pod as ready
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      containers:
        - name: web
          image: {{ .Values.image | quote }}
          env:
            - {name: HOST, value: {{ .Values.host | quote }}}
          ports:
            - {name: http, containerPort: 8080}
