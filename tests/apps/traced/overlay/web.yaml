apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      containers:
        - name: sidecar
          workingDir: /work
        - name: web
          env:
            - name: ADDED
              value: new
            - name: PATCHED
              value: overlay
            - name: GONE
              $patch: delete
