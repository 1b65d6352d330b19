resources:
  - gateway.yaml
  - api.yaml
  - stock.yaml
  - prices.yaml
  - worker.yaml
configMapGenerator:
  - name: gateway
    files: [nginx.conf]
  - name: app
    files: [app.properties]
