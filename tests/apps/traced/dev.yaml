image:
  tag: "2"
db:
  port: 5433
resources:
  limits:
    memory: 64Mi
cache:
  port: 6380
