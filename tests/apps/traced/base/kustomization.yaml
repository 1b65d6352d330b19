resources: [web.yaml]
configMapGenerator:
  - name: settings
    files:
      - nginx.conf
      - renamed.txt=nginx.conf
    envs: [app.env]
    literals:
      - COLOUR=blue
      - SIZE=small
secretGenerator:
  - name: login
    literals: [USER=ada]
