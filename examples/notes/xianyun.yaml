version: 1
name: notes
cluster:
  network: true # to pull python and postgres, and for pip
  ingress: 8080
hostnames: [notes.test]

builds:
  api: {image: notes/api, context: api}
  words: {image: notes/words, context: words}
  migrations: {image: notes/migrations, context: migrations}

deployers:
  db: {manifests: [k8s/db.yaml], namespace: notes, prune: true}
  migrate: {manifests: [k8s/migrate.yaml], namespace: notes, needs: [db], prune: true}
  app: {manifests: ["k8s/app/*.yaml"], namespace: notes, needs: [migrate], prune: true}

checks:
  page:
    http: {host: notes.test, path: /, contains: <h1>Notes</h1>}
  write:
    steps:
      - http: {host: notes.test, method: POST, path: /notes, json: {text: buy some milk}, status: 201}
        capture: {id: $.id}
      - http: {host: notes.test, path: "/notes/${id}", expect: {$.text: buy some milk, $.words: 3}}
  suite:
    needs: [write]
    run: {like: Deployment/api, files: [tests], command: [python, -m, unittest, discover, tests]}
