version: 1
name: polyglot
cluster: {network: true}
builds:
  api: {image: polyglot/api, context: api}
  prices: {image: polyglot/prices, context: prices}
  stock: {image: polyglot/stock, context: stock}
  worker: {image: polyglot/worker, context: worker}
deployers:
  polyglot: {kustomize: k8s, namespace: polyglot, prune: true, timeout: 5m}
checks:
  items:
    http: {service: gateway, path: /api/items, contains: tea}
    namespace: polyglot
  quote:
    http: {service: gateway, path: /api/quote/tea, contains: '"cents":450'}
    namespace: polyglot
