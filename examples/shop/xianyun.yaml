version: 1
name: shop

builds:
  web: {image: shop/web, context: web}

deployers:
  web:
    manifests: [k8s/web.yaml]
    namespace: shop

checks:
  home:
    http: {service: web, path: /, contains: Welcome to the shop}
    namespace: shop
