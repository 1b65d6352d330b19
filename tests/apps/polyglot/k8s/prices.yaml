apiVersion: apps/v1
kind: Deployment
metadata:
  name: prices
spec:
  selector:
    matchLabels: {app: prices}
  template:
    metadata:
      labels: {app: prices}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: prices
          image: polyglot/prices
          ports:
            - {name: http, containerPort: 8082}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: prices
spec:
  selector: {app: prices}
  ports:
    - port: 8082
      targetPort: http
