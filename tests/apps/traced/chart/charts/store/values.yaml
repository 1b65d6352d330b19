port: 6379
targetPort: 7000
