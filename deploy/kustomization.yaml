# Three NATS servers, and two shards of two replicas:  kubectl apply -k deploy
# docs/cluster.md has the secret that they need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [nats.yaml, service.yaml, shard0, shard1]
configMapGenerator:
  - {name: nats, files: [nats.conf]}
images:
  - {name: gdsembed, newName: gdsembed, newTag: latest} # where you have pushed the Dockerfile's image
