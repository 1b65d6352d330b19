apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: shop/web:1
          command:
            - sh
            - -c
            - |
              echo starting
              exec serve db:5432
          env:
            - name: KEPT
              value: base
            - name: PATCHED
              value: base
            - name: GONE
              value: base
            - name: COPIED
              value: placeholder
          envFrom:
            - configMapRef: {name: settings}
        - name: sidecar
          image: shop/sidecar:1
          args:
            - --first
            - --second
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports:
    - name: http
      port: 80
      targetPort: 8080
