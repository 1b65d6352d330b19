{apiVersion: v1, kind: ConfigMap, metadata: {name: wrong}, dataa: {}}
