# Sets what the release that e2e/kubernetes runs leaves alone.
imagePullSecrets: [{name: registry}]
replicaCount: 2
fullnameOverride: a-name-that-is-longer-than-the-sixty-three-characters-of-a-service
discovery:
  allNamespaces: true
  selector: {app.kubernetes.io/name: sglang, build: 20260101}
workerURLs: ["http://127.0.0.1:1"]
policy: round_robin
extraArgs: [--max-payload-size, 1000000]
extraEnv: [{name: HF_HUB_OFFLINE, value: "1"}]
extraVolumes: [{name: template, configMap: {name: template}}]
extraVolumeMounts: [{name: template, mountPath: /template}]
service: {type: LoadBalancer, port: 80, annotations: {note: text}}
serviceMonitor: {enabled: true, interval: 1m, labels: {release: prometheus}}
serviceAccount: {name: router, annotations: {note: text}}
resources: {limits: {memory: 4Gi}}
podAnnotations: {note: text}
podLabels: {team: serving}
priorityClassName: serving
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: gpu, operator: Exists}]
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {team: serving}}}
nats:
  urls: ["tls://nats-0.nats:4222", "tls://nats-1.nats:4222"]
  group: blue
  auth: {secretName: nats, kind: creds}
stateDir: {enabled: true}
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {team: serving}}}
podDisruptionBudget: {enabled: true, maxUnavailable: 50%}
ingress:
  enabled: true
  className: nginx
  host: llm.example.com
  tlsSecretName: public
  readTimeoutSeconds: 3600
  annotations: {nginx.ingress.kubernetes.io/proxy-body-size: 64m}
workerAutoscaling:
  prometheusURL: http://prometheus.monitoring:9090
  threshold: 0.9
  averageSeconds: 120
  scaleDownWindowSeconds: 600
  authenticationRef: {name: prometheus, kind: ClusterTriggerAuthentication}
  extraMetadata: {authModes: bearer}
  targets:
    - {name: prefill, role: prefill, model: org/model, maxReplicas: 4}
    - {name: decode, kind: StatefulSet, namespace: models, query: vector(2), minReplicas: 0, maxReplicas: 8}
