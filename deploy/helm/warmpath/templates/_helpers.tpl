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

{{/* A group's name has 64 characters at most, and no dot. */}}
{{- define "warmpath.natsGroup" -}}
{{- $derived := printf "%s_%s" .Release.Namespace .Release.Name -}}
{{- if or (gt (len $derived) 64) (contains "." $derived) -}}
{{- $derived = sha256sum $derived -}}
{{- end -}}
{{- .Values.nats.group | default $derived -}}
{{- end }}

{{/* Each variable that comes from a Secret, with that Secret and its entry. */}}
{{- define "warmpath.secretVariables" -}}
{{- $all := dict "WARMPATH_API_KEY" .Values.keys.api "WARMPATH_ADMIN_API_KEY" .Values.keys.admin
  "WARMPATH_WORKER_ADMIN_API_KEY" (.Values.keys.workerAdmin | default dict)
  "WARMPATH_TENANT_API_KEY" (.Values.keys.tenants | default dict) }}
{{- with .Values.nats.auth }}
{{- $secretName := .secretName }}
{{- range get (dict "password" (list "user" "password") "token" (list "token") "creds" list) .kind }}
{{- $_ := set $all (printf "WARMPATH_NATS_%s" (upper .)) (dict "secretName" $secretName "entry" .) }}
{{- end }}
{{- end }}
{{- range $variable, $key := $all }}
{{- if $key.secretName }}
{{ $variable }}: {{ toJson $key }}
{{- end }}
{{- end }}
{{- end }}

{{/* Each Secret that is mounted, by its folder under /etc/warmpath. */}}
{{- define "warmpath.secretVolumes" -}}
{{- $nats := .Values.nats }}
{{- range $folder, $secretName := dict "tls" .Values.tls.secretName "nats-ca" $nats.tls.caSecretName "nats-client" $nats.tls.clientSecretName
  "nats-auth" (eq $nats.auth.kind "creds" | ternary $nats.auth.secretName "") }}
{{- if $secretName }}
{{ $folder }}: {{ quote $secretName }}
{{- end }}
{{- end }}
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
{{- with .Values.nats }}
{{- range .urls }}
{{- if not (regexMatch "^(nats|tls)://[^@ ]+$" .) }}
{{- fail "nats.urls takes URLs such as tls://nats:4222, without credentials; put those in the Secret nats.auth.secretName" }}
{{- end }}
- {{ printf "--nats-url=%s" . | quote }}
{{- end }}
{{- if .urls }}
- {{ printf "--nats-group=%s" (include "warmpath.natsGroup" $) | quote }}
{{- else if or .group .auth.secretName .tls.caSecretName .tls.clientSecretName }}
{{- fail "nats has settings but no server; set nats.urls, as in --set 'nats.urls={tls://nats:4222}'" }}
{{- end }}
{{- if and .auth.secretName (eq .auth.kind "creds") }}
- --nats-credentials-path=/etc/warmpath/nats-auth/nats.creds
{{- end }}
{{- if .tls.caSecretName }}
- --nats-ca-cert-paths=/etc/warmpath/nats-ca/ca.crt
{{- end }}
{{- if .tls.clientSecretName }}
- --nats-client-cert-path=/etc/warmpath/nats-client/tls.crt
- --nats-client-key-path=/etc/warmpath/nats-client/tls.key
{{- end }}
{{- end }}
{{- with .Values.stateDir }}
{{- if and .claimName (not .enabled) }}
{{- fail "stateDir.claimName is set but not used; set stateDir.enabled=true" }}
{{- else if and .claimName (gt (int $.Values.replicaCount) 1) }}
{{- fail "only one router can use stateDir.claimName; remove it, or set replicaCount=1" }}
{{- else if .enabled }}
- --state-dir=/state
{{- end }}
{{- end }}
{{- $valueOf := dict "--port" "containerPorts.http" "--prometheus-port" "containerPorts.metrics"
  "--shutdown-delay-secs" "shutdown.delaySeconds" "--shutdown-grace-period-secs" "shutdown.gracePeriodSeconds"
  "--service-discovery-namespace" "discovery.namespace" "--tls-cert-path" "tls.secretName"
  "--nats-url" "nats.urls" "--nats-group" "nats.group" }}
{{- range .Values.extraArgs }}
{{- $arg := include "warmpath.text" . }}
{{- $flag := splitList "=" $arg | first }}
{{- with get $valueOf $flag }}
{{- fail (printf "extraArgs has %s, which other parts of the chart must match; set %s instead" $flag .) }}
{{- end }}
- {{ quote $arg }}
{{- end }}
{{- end }}
