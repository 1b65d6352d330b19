apiVersion: apps/v1
kind: Deployment
metadata:
  name: words
spec:
  selector:
    matchLabels: {app: words}
  template:
    metadata:
      labels: {app: words}
    spec:
      containers:
        - name: words
          image: notes/words
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 1
            timeoutSeconds: 3
---
apiVersion: v1
kind: Service
metadata:
  name: words
spec:
  selector: {app: words}
  ports:
    - {port: 80, targetPort: http}
