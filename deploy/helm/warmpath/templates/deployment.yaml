{{- $scheme := .Values.tls.secretName | empty | ternary "HTTP" "HTTPS" -}}
{{- $repository := required "image.repository is empty; build the Dockerfile, push the image, and name it here" .Values.image.repository -}}
{{- $tag := required "image.tag is empty; give the tag that you pushed" .Values.image.tag -}}
{{- $variables := include "warmpath.secretVariables" . | fromYaml -}}
{{- $secrets := include "warmpath.secretVolumes" . | fromYaml -}}
{{- $podSecurity := deepCopy (.Values.podSecurityContext | default dict) -}}
{{- if .Values.stateDir.claimName -}}
{{- /* The image's group, so that the router may write to the claim. */ -}}
{{- $podSecurity = merge $podSecurity (dict "fsGroup" 65532) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "warmpath.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warmpath.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  strategy:
    {{- if .Values.stateDir.claimName }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    {{- end }}
  selector:
    matchLabels:
      {{- include "warmpath.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "warmpath.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "warmpath.serviceAccount" . }}
      automountServiceAccountToken: {{ .Values.discovery.enabled }}
      # A Service named warmpath would otherwise fill the environment with WARMPATH_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.gracePeriodSeconds 35 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $ours := dict "matchLabels" (include "warmpath.selectorLabels" $ | fromYaml) }}
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default $ours) | toJson }}
        {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml $podSecurity | nindent 8 }}
      containers:
        - name: warmpath
          image: {{ printf "%s:%s" $repository (include "warmpath.text" $tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "warmpath.args" . | nindent 12 }}
          {{- if or $variables .Values.extraEnv }}
          env:
            {{- range $variable, $key := $variables }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote $key.secretName }}
                  key: {{ quote $key.entry }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ int .Values.containerPorts.http }}
            - name: metrics
              containerPort: {{ int .Values.containerPorts.metrics }}
          # Fails with no healthy worker, and from the moment that a drain begins.
          readinessProbe:
            httpGet:
              path: /readiness
              port: http
              scheme: {{ $scheme }}
            periodSeconds: 2
            timeoutSeconds: 2
          # Slow to give up, because a restart cuts every stream and empties the index.
          livenessProbe:
            httpGet:
              path: /liveness
              port: http
              scheme: {{ $scheme }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - name: cache
              mountPath: /cache
            - name: tmp
              mountPath: /tmp
            {{- if .Values.stateDir.enabled }}
            - name: state
              mountPath: /state
            {{- end }}
            {{- range $folder, $_ := $secrets }}
            - name: {{ $folder }}
              mountPath: /etc/warmpath/{{ $folder }}
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        {{- if .Values.stateDir.enabled }}
        - name: state
          {{- with .Values.stateDir.claimName }}
          persistentVolumeClaim:
            claimName: {{ quote . }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        {{- range $folder, $secretName := $secrets }}
        - name: {{ $folder }}
          secret:
            secretName: {{ quote $secretName }}
            {{- /* The authority's Secret may be the server's own, whose key is no business of the router's. */}}
            {{- with get (dict "nats-ca" "ca.crt" "nats-auth" "nats.creds") $folder }}
            items: [{key: {{ . }}, path: {{ . }}}]
            {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
