# Required. Build the image from the repository's Dockerfile, and push it where your cluster can pull.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# With more than one, set nats.urls, so that they route as one.
replicaCount: 1
# Names the Deployment and the Service. Empty derives the name from the release's.
fullnameOverride: ""

discovery:
  enabled: true
  # Labels that a worker's pod must all have, such as {app: sglang}. Give at least one selector.
  selector: {}
  prefillSelector: {}
  decodeSelector: {}
  # The port on which the workers' pods serve.
  port: 30000
  # Where the workers are. Empty means the release's namespace.
  namespace: ""
  # Look in every namespace, with a ClusterRole in place of a Role.
  allNamespaces: false
# Workers at fixed addresses.
workerURLs: []

# Empty means the router's default.
policy: ""
# Any other flags, such as [--max-concurrent-requests=256, --log-json].
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Secrets that you have made. A pod whose Secret or entry is missing does not start.
keys:
  # The key for inference, which is also sent to the workers.
  api:
    secretName: ""
    entry: api-key
  # The keys for the operator's routes, one a line.
  admin:
    secretName: ""
    entry: admin-api-key
  # The workers' own --admin-api-key, which the router sends to abort, flush and train.
  workerAdmin:
    secretName: ""
    entry: worker-admin-api-key
  # The tenants' keys, one ID:KEY a line.
  tenants:
    secretName: ""
    entry: tenant-api-keys
tls:
  # A Secret of type kubernetes.io/tls, with which the router serves https.
  secretName: ""

# Replicas share their placements and load through a NATS cluster that you run. So do the old and the
# new pod of a rollout, which is worth having even with one replica.
nats:
  # Such as [tls://nats:4222]. Credentials go in a Secret, not here.
  urls: []
  # Only routers with the same group share. Empty means the release's namespace and name.
  group: ""
  auth:
    secretName: ""
    # What the Secret holds: "password" (the entries user and password), "token" (the entry token),
    # or "creds" (the entry nats.creds, a .creds file or an NKey seed).
    kind: password
  tls:
    # A Secret whose entry ca.crt is the authority of NATS's certificate.
    caSecretName: ""
    # A Secret of type kubernetes.io/tls, with the certificate to present to NATS.
    clientSecretName: ""

# Where experiments are kept. Without it they are in memory.
stateDir:
  # By itself this gives each pod a folder that outlasts a restart of its container.
  enabled: false
  # A PersistentVolumeClaim, which outlasts the pod. Only one router can use it at a time, so it needs
  # replicaCount 1, and a rollout then stops the old pod before it starts the new one.
  claimName: ""

# terminationGracePeriodSeconds is the sum of these two, plus 35 in which logs and traces are flushed.
shutdown:
  # How long new requests are still served, while the cluster takes the pod out of the Service.
  delaySeconds: 5
  # How long open requests then get to finish.
  gracePeriodSeconds: 180

containerPorts:
  http: 30000
  metrics: 29000
service:
  type: ClusterIP
  port: 30000
  annotations: {}
serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 15s
  # The labels by which your Prometheus selects ServiceMonitors.
  labels: {}
ingress:
  enabled: false
  className: ""
  host: ""
  # A Secret of type kubernetes.io/tls, with the certificate for the host.
  tlsSecretName: ""
  # An answer that is not streamed is silent while it is held and while it is generated, so this matches
  # --request-timeout-secs. It is set by ingress-nginx's annotations; give another controller its own below.
  readTimeoutSeconds: 1800
  annotations: {}

# Scales the workers on sgl_router_workers_needed. Needs KEDA, and a Prometheus that scrapes the router.
workerAutoscaling:
  # Each gets a ScaledObject, as in [{name: sglang, maxReplicas: 16}]. The other fields are optional:
  #   kind: Deployment or StatefulSet
  #   namespace: discovery.namespace, else the release's
  #   minReplicas: 1
  #   model: the served name, if the router has several
  #   role: regular, prefill or decode
  #   query: replaces the chart's, which needs serviceMonitor.enabled
  targets: []
  prometheusURL: ""
  # The workers needed for each replica. 0.8 runs a quarter more than are needed.
  threshold: 1
  # The query averages over this time, which must span at least two scrapes.
  averageSeconds: 60
  # The highest count that was asked for in this time stays.
  scaleDownWindowSeconds: 300
  # For a Prometheus that asks for credentials: the trigger's field of this name, and more of its metadata, such as authModes.
  authenticationRef: {}
  extraMetadata: {}

serviceAccount:
  create: true
  # Empty means the Deployment's name.
  name: ""
  annotations: {}
rbac:
  create: true

resources:
  requests:
    cpu: "1"
    memory: 1Gi
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# One without a labelSelector gets that of the router's pods.
topologySpreadConstraints: []
podDisruptionBudget:
  enabled: false
  # The routers that a node's drain may take at once: a number, or a percentage.
  maxUnavailable: 1
