replicas: 1
image:
  repository: shop/web
  tag: "1"
service:
  port: 8080
metrics:
  port: 8080 # metrics
db:
  host: db
  port: 5432
env:
  LEVEL: info
  OTHER: info
extraEnv: []
resources: {}
probePath: /ready
password: swordfish
motd: |
  Welcome
  to {{ .Release.Name }}
