{{- if .Values.cluster.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "pacer.name" . | quote }}
  labels: {{- include "pacer.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "pacer.selector" . | nindent 6 }}
{{- end }}
