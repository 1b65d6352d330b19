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
          image: shop/web
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {port: http}
            periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: http}
