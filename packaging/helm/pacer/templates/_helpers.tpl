{{- define "pacer.name" -}}
{{- ternary .Release.Name (printf "%s-pacer" .Release.Name) (contains "pacer" .Release.Name) -}}
{{- end }}

{{- define "pacer.secretName" -}}
{{- .Values.secretName | default (include "pacer.name" .) -}}
{{- end }}

{{- define "pacer.selector" -}}
app.kubernetes.io/name: pacer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "pacer.labels" -}}
{{ include "pacer.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The text is never parsed here: Helm would misread a ${VARIABLE} inside braces. */}}
{{- define "pacer.config" -}}
{{- $text := .Values.config | trimPrefix "\ufeff" -}}
{{- $hasOwn := regexMatch "(?m)^cluster *:" $text -}}
{{- $hasStores := and (regexMatch "(?m)^[^#\n]*redis *:" $text) (regexMatch "(?m)^[^#\n]*postgres *:" $text) -}}
{{- if and .Values.cluster.enabled $hasOwn (not $hasStores) -}}
{{- fail "several nodes keep no volume, so the file's cluster section needs both redis and postgres" -}}
{{- end -}}
{{ $text }}
{{- if and .Values.cluster.enabled (not $hasOwn) }}
cluster:
  redis: ${REDIS_URL}
  postgres: ${POSTGRES_URL}
{{ end }}
{{- end }}
