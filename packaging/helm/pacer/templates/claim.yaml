{{- if not (or .Values.cluster.enabled .Values.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "pacer.name" . | quote }}
  labels: {{- include "pacer.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep   # it holds the bill and the keys
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.persistence.size }}
{{- end }}
