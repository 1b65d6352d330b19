namespace: dev
namePrefix: dev-
resources: [../base]
components: [../debug]
labels:
  - includeSelectors: true
    pairs:
      stage: dev
configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      - SIZE=large
images:
  - name: shop/web
    newTag: "2"
replicas:
  - name: web
    count: 2
patches:
  - path: web.yaml
  - target: {kind: Deployment, name: web}
    path: args.json
  - patch: |
      apiVersion: v1
      kind: Service
      metadata: {name: web}
      spec:
        ports:
          - port: 80
            targetPort: 9090
replacements:
  - source: {kind: ConfigMap, name: settings, fieldPath: data.QUEUE}
    targets:
      - select: {kind: Deployment}
        fieldPaths: ['spec.template.spec.containers.[name=web].env.[name=COPIED].value']
