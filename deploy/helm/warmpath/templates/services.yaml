apiVersion: v1
kind: Service
metadata:
  name: {{ include "warmpath.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warmpath.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "warmpath.selectorLabels" . | nindent 4 }}
  ports:
    - name: {{ .Values.tls.secretName | empty | ternary "http" "https" }}
      port: {{ int .Values.service.port }}
      targetPort: http
---
# The metrics port asks for no key, so it stays inside the cluster whatever service.type is.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "warmpath.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warmpath.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # A router with no healthy worker is not ready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "warmpath.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.containerPorts.metrics }}
      targetPort: metrics
