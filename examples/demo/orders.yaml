# Keeps the body of each POST to /cgi-bin/order on a volume, and serves them all at /data/orders.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: orders
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Mi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders
data:
  order: |
    #!/bin/sh
    head -c "$CONTENT_LENGTH" >>/www/data/orders
    printf 'Content-Type: text/plain\r\n\r\nthank you'
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: orders
          image: localhost/busybox:1
          command: [httpd, -f, -p, "8080", -h, /www]
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 1
          volumeMounts:
            - {name: data, mountPath: /www/data}
            - {name: script, mountPath: /www/cgi-bin}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: orders}}
        - {name: script, configMap: {name: orders, defaultMode: 493}}
---
apiVersion: v1
kind: Service
metadata:
  name: orders
spec:
  selector: {app: orders}
  ports:
    - {port: 80, targetPort: 8080}
