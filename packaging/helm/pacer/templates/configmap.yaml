apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "pacer.name" . | quote }}
  labels: {{- include "pacer.labels" . | nindent 4 }}
data:
  pacer.yaml: {{ include "pacer.config" . | toJson }}
