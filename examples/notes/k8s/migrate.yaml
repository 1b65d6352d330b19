apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: notes/migrations
          env:
            - {name: PGHOST, value: db}
            - {name: PGUSER, value: postgres}
            - {name: PGDATABASE, value: notes}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: db, key: password}
