version: 1
name: shop
deployers:
  chart: {helm: {chart: chart}, namespace: shop}
  web: {manifests: [web.yaml], namespace: shop, needs: [chart]}
  wrong: {manifests: [wrong.yaml], namespace: shop}
