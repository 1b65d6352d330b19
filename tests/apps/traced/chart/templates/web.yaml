{{- $db := .Values.db }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "shop.name" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: {{ include "shop.image" . | quote }}
          ports:
          - name: http
            containerPort: {{ .Values.service.port }}
          - name: metrics
            containerPort: {{ .Values.metrics.port }}
          env:
            - name: FIXED
              value: info
            - name: DB
              value: "postgres://{{ $db.host }}:{{ $db.port }}"
            {{- range $name, $value := .Values.env }}
            - name: {{ $name }}
              value: {{ $value | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- include "shop.probes" . | nindent 10 }}
