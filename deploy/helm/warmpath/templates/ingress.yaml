{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "ingress.host is empty; give the name that clients will use" .host }}
{{- $timeout := toString (int .readTimeoutSeconds) }}
{{- $annotations := dict }}
{{- /* The router bounds a body itself, and a buffer would hold back a stream's tokens. */}}
{{- range $name, $value := dict "proxy-read-timeout" $timeout "proxy-send-timeout" $timeout "proxy-body-size" "0" "proxy-buffering" "off"
  "backend-protocol" ($.Values.tls.secretName | empty | ternary "HTTP" "HTTPS") }}
{{- $_ := set $annotations (printf "nginx.ingress.kubernetes.io/%s" $name) $value }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "warmpath.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "warmpath.labels" $ | nindent 4 }}
  annotations:
    {{- mergeOverwrite $annotations (.annotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecretName }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "warmpath.name" $ }}
                port:
                  number: {{ int $.Values.service.port }}
{{- end }}
{{- end }}
