apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: notes/api
          env:
            - {name: WORDS_URL, value: "http://words"}
            - {name: PGHOST, value: db}
            - {name: PGUSER, value: postgres}
            - {name: PGDATABASE, value: notes}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: db, key: password}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 3
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports:
    - {port: 80, targetPort: http}
