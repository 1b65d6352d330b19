apiVersion: v1
kind: ConfigMap
metadata:
  name: files
data:
  nginx.conf: |
    {{- .Files.Get "files/nginx.conf" | nindent 4 }}
  motd: {{ tpl .Values.motd . | quote }}
  app.ini: |
    [db]
    {{- if .Values.never }}
    off = true
    {{- end }}
    host = {{ .Values.db.host }}
    pool = 5
  {{- (.Files.Glob "files/more/*").AsConfig | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: second
data:
  motd: plain
---
apiVersion: v1
kind: Secret
metadata:
  name: login
data:
  password: {{ .Values.password | b64enc }}
stringData:
  user: ada
