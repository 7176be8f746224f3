{{- $scheme := .Values.tls.secretName | empty | ternary "HTTP" "HTTPS" -}}
{{- $repository := required "image.repository is empty; build the Dockerfile, push the image, and name it here" .Values.image.repository -}}
{{- $tag := required "image.tag is empty; give the tag that you pushed" .Values.image.tag -}}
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
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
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
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: warmpath
          image: {{ printf "%s:%s" $repository (include "warmpath.text" $tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "warmpath.args" . | nindent 12 }}
          {{- if or .Values.keys.api.secretName .Values.keys.admin.secretName .Values.extraEnv }}
          env:
            {{- range $variable, $key := dict "WARMPATH_API_KEY" .Values.keys.api "WARMPATH_ADMIN_API_KEY" .Values.keys.admin }}
            {{- if $key.secretName }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote $key.secretName }}
                  key: {{ quote $key.entry }}
            {{- end }}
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
            {{- if .Values.tls.secretName }}
            - name: tls
              mountPath: /etc/warmpath/tls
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
        {{- with .Values.tls.secretName }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
