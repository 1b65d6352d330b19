version: 1
name: traced
deployers:
  overlay: {kustomize: overlay}
  shop:
    helm:
      chart: chart
      values: [dev.yaml]
      set:
        replicas: 3
        env.MODE: quick
        extraEnv[0].name: EXTRA
        extraEnv[0].value: given
