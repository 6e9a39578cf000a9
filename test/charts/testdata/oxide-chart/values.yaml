deployment:
  replicas: 1
  image: {name: registry.example/oxidecomputer/oxide-cloud-controller-manager, tag: ""}
  imagePullPolicy: IfNotPresent
