apiVersion: v1
data:
  CACHE: redis:6379
  COLOUR: blue
  QUEUE: jobs
  SIZE: large
  nginx.conf: |
    server {
      proxy_pass http://api:3000;
    }
  renamed.txt: |
    server {
      proxy_pass http://api:3000;
    }
kind: ConfigMap
metadata:
  labels:
    stage: dev
  name: dev-settings-8g9m57d4dm
  namespace: dev
---
apiVersion: v1
data:
  USER: YWRh
kind: Secret
metadata:
  labels:
    stage: dev
  name: dev-login-d6ggk9k725
  namespace: dev
type: Opaque
---
apiVersion: v1
kind: Service
metadata:
  labels:
    stage: dev
  name: dev-web
  namespace: dev
spec:
  ports:
  - name: http
    port: 80
    targetPort: 9090
  selector:
    app: web
    stage: dev
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    stage: dev
  name: dev-web
  namespace: dev
spec:
  minReadySeconds: 7
  replicas: 2
  selector:
    matchLabels:
      app: web
      stage: dev
  template:
    metadata:
      labels:
        app: web
        stage: dev
    spec:
      containers:
      - args:
        - --zeroth
        - --first
        - --last
        image: shop/sidecar:1
        name: sidecar
        workingDir: /work
      - command:
        - sh
        - -c
        - |
          echo starting
          exec serve db:5432
        env:
        - name: ADDED
          value: new
        - name: PATCHED
          value: overlay
        - name: KEPT
          value: base
        - name: COPIED
          value: jobs
        envFrom:
        - configMapRef:
            name: dev-settings-8g9m57d4dm
        image: shop/web:2
        name: web
