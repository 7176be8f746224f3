{{- if and .Values.rbac.create .Values.discovery.enabled }}
{{- $namespace := include "warmpath.workerNamespace" . }}
{{- $kind := $namespace | empty | ternary "ClusterRole" "Role" }}
{{- /* Releases of one name in two namespaces may watch the same workers. */}}
{{- $name := printf "%s:%s" .Release.Namespace (include "warmpath.name" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "warmpath.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ quote $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "warmpath.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "warmpath.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
