apiVersion: v1
kind: ConfigMap
metadata:
  name: pages
data:
  index.html: |
    <h1>Welcome to the shop</h1>
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1 # httpd ignores SIGTERM as a container's first process
      containers:
        - name: web
          # The native driver makes this image from the machine's static busybox.
          image: localhost/busybox:1
          command: [httpd, -f, -v, -p, "8080", -h, /pages]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {port: http}
            periodSeconds: 1
          volumeMounts:
            - {name: pages, mountPath: /pages}
      volumes:
        - name: pages
          configMap: {name: pages}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: http}
