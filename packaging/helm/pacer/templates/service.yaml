apiVersion: v1
kind: Service
metadata:
  name: {{ include "pacer.name" . | quote }}
  labels: {{- include "pacer.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "pacer.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
