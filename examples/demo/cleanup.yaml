# A careless migration: it empties the file of orders.
apiVersion: batch/v1
kind: Job
metadata:
  name: cleanup
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: cleanup
          image: localhost/busybox:1
          command: [truncate, -s, "0", /data/orders]
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: orders}}
