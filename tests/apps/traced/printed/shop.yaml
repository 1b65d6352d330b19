---
# Source: shop/templates/settings.yaml
apiVersion: v1
kind: Secret
metadata:
  name: login
data:
  password: c3dvcmRmaXNo
stringData:
  user: ada

---
# Source: shop/templates/settings.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: files
data:
  nginx.conf: |
    server {
      proxy_pass http://api:3000;
    }
    
  motd: "Welcome\nto shop\n"
  app.ini: |
    [db]
    host = db
    pool = 5
  a.ini: |
    [a]
    host = a
---
# Source: shop/templates/settings.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: second
data:
  motd: plain
---
# Source: shop/charts/cache/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: cache
spec:
  ports:
    - port: 6380
      targetPort: 7000

---
# Source: shop/templates/web.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: "shop/web:2"
          ports:
          - name: http
            containerPort: 8080
          - name: metrics
            containerPort: 8080
          env:
            - name: FIXED
              value: info
            - name: DB
              value: "postgres://db:5433"
            - name: LEVEL
              value: "info"
            - name: MODE
              value: "quick"
            - name: OTHER
              value: "info"
            - name: EXTRA
              value: given
          resources:
            limits:
              memory: 64Mi
          readinessProbe:
            httpGet:
              path: /ready
              port: 8080
          stdin: false
