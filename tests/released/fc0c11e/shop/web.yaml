{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {terminationGracePeriodSeconds: 1, containers: [
    {name: app, image: 'shop/web', command: [sleep, '86400'], envFrom: [{configMapRef: {name: settings}}]}]}}}}
