# One shard's replicas. The folders shard0 and shard1 add each shard's label, and a suffix to the names.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: gdsserve}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: gdsserve}}
  template:
    metadata: {labels: {app: gdsserve}}
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: gdsserve}}}
      containers:
        - name: gdsserve
          image: gdsembed
          env:
            - {name: SHARD, valueFrom: {fieldRef: {fieldPath: "metadata.labels['shard']"}}}
            - {name: NATS_PASSWORD, valueFrom: {secretKeyRef: {name: gdsembed, key: nats-password}}}
            - {name: GDSEMBED_NATS, value: "nats://gdsembed:$(NATS_PASSWORD)@nats:4222"}
            - {name: GDSEMBED_READ_TOKENS, valueFrom: {secretKeyRef: {name: gdsembed, key: read-tokens}}}
            - {name: GDSEMBED_WRITE_TOKENS, valueFrom: {secretKeyRef: {name: gdsembed, key: write-tokens}}}
          # The store is a folder in the volume, since a peer's copy is renamed into its place.
          args: [/data/store, "--listen=:8080", --cluster=main, --shard=$(SHARD)/2, --drain-delay=5s]
          resources:
            requests: {cpu: "4", memory: 8Gi} # for a GPU, add  limits: {nvidia.com/gpu: 1}
          # A node listens only once it has a store, and copying one can take hours.
          startupProbe: {httpGet: {path: /livez, port: 8080}, periodSeconds: 5, failureThreshold: 17280}
          livenessProbe: {httpGet: {path: /livez, port: 8080}}
          readinessProbe: {httpGet: {path: /readyz, port: 8080}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 500Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gdsserve}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: gdsserve}}}
