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
