image:
  repository: pacer   # built from the project's Dockerfile, and pushed to your registry
  tag: ""             # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The text of pacer.yaml, as in: --set-file config=pacer.yaml
# It needs keys. The chart sets listen, data_dir and workers.
config: |
  upstreams:
    openai: {kind: openai, api_key: "${OPENAI_API_KEY}"}
  keys:
    - {name: admin, key: "${PACER_ADMIN_KEY}", admin: true, manage: true}

# The Secret that holds the file's variables; by default it has the release's name.
secretName: ""
# Variables for the chart to put in that Secret, if you do not make it yourself.
secrets: {}

# Several nodes, which share REDIS_URL and POSTGRES_URL from the Secret and keep no volume.
cluster:
  enabled: false
  replicas: 3

# The volume of a single node. It outlives the release.
persistence:
  size: 20Gi          # retention.max_bytes and limits.job_storage are 10GiB each by default
  storageClass: ""
  existingClaim: ""

drain:
  # How long a pod serves before SIGTERM, for a balancer that needs more than pacer's own 5 s.
  delaySeconds: 0
  # The longest max_total_ms of any workflow.
  longestCallSeconds: 600

workers: 2
resources:
  requests: {cpu: 250m, memory: 256Mi}

service:
  type: ClusterIP
  port: 4100
  annotations: {}

serviceAccountName: ""   # one with a cloud's workload identity
podAnnotations: {}
podLabels: {}
env: []
volumes: []              # for certificates and key files
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
