{{/* The name of
every object. */}}
{{- define "shop.name" -}}
{{ .Release.Name }}-web
{{- end }}

{{- define "shop.image" -}}
{{ printf "%s:%s" .Values.image.repository .Values.image.tag }}
{{- end }}

{{- define "shop.probes" -}}
{{ include "shop.probe" . }}
stdin: false
{{- end }}

{{- define "shop.probe" -}}
readinessProbe:
  httpGet:
    path: {{ .Values.probePath }}
    port: 8080
{{- end }}
