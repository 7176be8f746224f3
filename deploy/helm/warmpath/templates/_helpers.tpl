{{/* Short enough for "-metrics" to follow. */}}
{{- define "warmpath.name" -}}
{{- $derived := ternary .Release.Name (printf "%s-warmpath" .Release.Name) (contains "warmpath" .Release.Name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "warmpath.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "warmpath.name" .) -}}
{{- else -}}
{{- required "serviceAccount.create is false; name yours in serviceAccount.name" .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{- define "warmpath.selectorLabels" -}}
app.kubernetes.io/name: warmpath
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warmpath.labels" -}}
{{ include "warmpath.selectorLabels" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Empty means all. */}}
{{- define "warmpath.workerNamespace" -}}
{{- if not .Values.discovery.allNamespaces -}}
{{- .Values.discovery.namespace | default .Release.Namespace -}}
{{- else if .Values.discovery.namespace -}}
{{- fail "discovery.namespace and discovery.allNamespaces are both set; keep one" -}}
{{- end -}}
{{- end }}

{{/* Helm reads a file's numbers as floats, and would print 1000000 as 1e+06. */}}
{{- define "warmpath.text" -}}
{{- kindIs "string" . | ternary . (toJson .) -}}
{{- end }}

{{- define "warmpath.args" -}}
- --port={{ int .Values.containerPorts.http }}
- --prometheus-port={{ int .Values.containerPorts.metrics }}
- --shutdown-delay-secs={{ int .Values.shutdown.delaySeconds }}
- --shutdown-grace-period-secs={{ int .Values.shutdown.gracePeriodSeconds }}
{{- with .Values.discovery }}
{{- if .enabled }}
{{- if not (or .selector .prefillSelector .decodeSelector) }}
{{- fail "no pod would be selected; set discovery.selector, as in --set discovery.selector.app=sglang, or discovery.enabled=false" }}
{{- end }}
- --service-discovery
- --service-discovery-port={{ int .port }}
{{- with include "warmpath.workerNamespace" $ }}
- --service-discovery-namespace={{ . }}
{{- end }}
{{- range $flag, $labels := dict "selector" .selector "prefill-selector" .prefillSelector "decode-selector" .decodeSelector }}
{{- range $label, $value := $labels }}
- {{ printf "--%s=%s=%s" $flag $label (include "warmpath.text" $value) | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- range .Values.workerURLs }}
- {{ printf "--worker-urls=%s" . | quote }}
{{- end }}
{{- with .Values.policy }}
- {{ printf "--policy=%s" . | quote }}
{{- end }}
{{- if .Values.tls.secretName }}
- --tls-cert-path=/etc/warmpath/tls/tls.crt
- --tls-key-path=/etc/warmpath/tls/tls.key
{{- end }}
{{- $valueOf := dict "--port" "containerPorts.http" "--prometheus-port" "containerPorts.metrics"
  "--shutdown-delay-secs" "shutdown.delaySeconds" "--shutdown-grace-period-secs" "shutdown.gracePeriodSeconds"
  "--service-discovery-namespace" "discovery.namespace" "--tls-cert-path" "tls.secretName" }}
{{- range .Values.extraArgs }}
{{- $arg := include "warmpath.text" . }}
{{- $flag := splitList "=" $arg | first }}
{{- with get $valueOf $flag }}
{{- fail (printf "extraArgs has %s, which other parts of the chart must match; set %s instead" $flag .) }}
{{- end }}
- {{ quote $arg }}
{{- end }}
{{- end }}
