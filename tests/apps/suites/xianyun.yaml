version: 1
name: suites
cluster: {network: true}
checks:
  node:
    run: {image: "node:22-slim", files: [node], command: [node, --test]}
  node-junit:
    run:
      image: node:22-slim
      files: [node]
      command: [node, --test, --test-reporter=junit, --test-reporter-destination=report.xml]
      junit: report.xml
  unittest:
    run: {image: "python:3.12-slim", files: [python], command: [python, -m, unittest, discover, python]}
  pytest:
    run: {image: "python:3.12-slim", files: [python], command: [python, -m, pytest]}
  pytest-junit:
    run: {image: "python:3.12-slim", files: [python], command: [python, -m, pytest, --junit-xml=report.xml], junit: report.xml}
  go:
    run: {image: "golang:1.26", files: [go], command: [go, test, -C, go, -vet=off]}
