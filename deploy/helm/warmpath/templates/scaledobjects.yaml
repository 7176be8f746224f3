{{- with .Values.workerAutoscaling }}
{{- $scaling := . }}
{{- range .targets }}
{{- if not (or .query $.Values.serviceMonitor.enabled) }}
{{- fail "workerAutoscaling finds the router's metrics by the labels of its ServiceMonitor; set serviceMonitor.enabled=true, or give the target a query" }}
{{- end }}
{{- $least := hasKey . "minReplicas" | ternary .minReplicas 1 | int }}
{{- if gt $least (int .maxReplicas) }}
{{- fail (printf "the minReplicas of %s is above its maxReplicas; lower it" .name) }}
{{- end }}
{{- $labels := printf "namespace=%q,service=\"%s-metrics\",role=%q" $.Release.Namespace (include "warmpath.name" $) (.role | default "regular") }}
{{- with .model }}
{{- $labels = printf "%s,model=%q" $labels . }}
{{- end }}
{{- /* Replicas that share each give the whole figure, and others each their own part. */}}
{{- $overRouters := and (gt (int $.Values.replicaCount) 1) (not $.Values.nats.urls) | ternary "sum" "max" }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ quote .name }}
  namespace: {{ .namespace | default $.Values.discovery.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "warmpath.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: {{ .kind | default "Deployment" }}
    name: {{ quote .name }}
  minReplicaCount: {{ $least }}
  maxReplicaCount: {{ int .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int $scaling.scaleDownWindowSeconds }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      {{- with $scaling.authenticationRef }}
      authenticationRef:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $metadata := dict
        "serverAddress" (required "workerAutoscaling.prometheusURL is empty; give the address of the Prometheus that scrapes the router" $scaling.prometheusURL)
        "query" (.query | default (printf "%s(sum by (instance) (avg_over_time(sgl_router_workers_needed{%s}[%ds])))" $overRouters $labels (int $scaling.averageSeconds)))
        "threshold" (include "warmpath.text" $scaling.threshold) }}
      {{- /* A missing metric must leave the workers as they are, and not read as no traffic. */}}
      {{- $_ := set $metadata "ignoreNullValues" "false" }}
      metadata:
        {{- merge $metadata ($scaling.extraMetadata | default dict) | toYaml | nindent 8 }}
{{- end }}
{{- end }}
