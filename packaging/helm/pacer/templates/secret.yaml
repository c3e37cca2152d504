{{- if .Values.secrets }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "pacer.secretName" . | quote }}
  labels: {{- include "pacer.labels" . | nindent 4 }}
data:
  {{- range $name, $value := .Values.secrets }}
  {{ $name | quote }}: {{ $value | b64enc | quote }}
  {{- end }}
{{- end }}
