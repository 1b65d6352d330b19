apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {labelSelector: 'tier notin (db),!other', kind: Deploy.*}
    patch: |-
      - op: add
        path: /spec/minReadySeconds
        value: 7
  - target: {labelSelector: tier=db}
    patch: '[{"op": "add", "path": "/spec/minReadySeconds", "value": 8}]'
