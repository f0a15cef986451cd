apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../shard]
nameSuffix: "-0"
labels: [{pairs: {shard: "0"}, includeSelectors: true}]
