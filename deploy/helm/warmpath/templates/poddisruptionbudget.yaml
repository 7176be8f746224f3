{{- if (.Values.podDisruptionBudget).enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "warmpath.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warmpath.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  # With no healthy worker no router is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "warmpath.selectorLabels" . | nindent 6 }}
{{- end }}
