{{- $scheme := ternary "HTTPS" "HTTP" (regexMatch "(?m)^tls *:" .Values.config) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "pacer.name" . | quote }}
  labels: {{- include "pacer.labels" . | nindent 4 }}
spec:
  {{- if .Values.cluster.enabled }}
  replicas: {{ int .Values.cluster.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  replicas: 1
  strategy:
    type: Recreate   # a data directory has one gateway at a time
  {{- end }}
  selector:
    matchLabels: {{- include "pacer.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "pacer.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ list (include "pacer.config" .) .Values.secrets | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      # After SIGTERM: 5 s of notice, the open calls, and up to 35 s for the last spend and traces.
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.longestCallSeconds 40 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- if .Values.cluster.enabled }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "pacer.selector" . | nindent 14 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: pacer
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/pacer/pacer.yaml
            - --listen=0.0.0.0:4100
            - --data-dir=/var/lib/pacer/data
            - --workers={{ int .Values.workers }}
            {{- if .Values.cluster.enabled }}
            - --ephemeral-disk
            {{- end }}
          ports:
            - {name: http, containerPort: 4100}
          envFrom:
            - secretRef: {name: {{ include "pacer.secretName" . | quote }}}
          env: {{ toJson .Values.env }}
          startupProbe:   # an upgrade may have tables to bring up to date
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:   # it passes while a store is down, as a restart would not help
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.drain.delaySeconds }}
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ int . | quote }}]}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/pacer, readOnly: true}
            - {name: data, mountPath: /var/lib/pacer}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ include "pacer.name" . | quote }}}
        - name: data
          {{- if .Values.cluster.enabled }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "pacer.name" .) | quote }}
          {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
