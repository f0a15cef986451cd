apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # the servers must find each other to become ready
  selector: {app: nats}
  ports: [{name: clients, port: 4222}, {name: routes, port: 6222}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats}
spec:
  replicas: 3
  serviceName: nats
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: nats}}
  template:
    metadata: {labels: {app: nats}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: nats}}}
      containers:
        - name: nats
          image: nats:2.15.3
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NATS_PASSWORD, valueFrom: {secretKeyRef: {name: gdsembed, key: nats-password}}}
            - {name: ROUTE_PASSWORD, valueFrom: {secretKeyRef: {name: gdsembed, key: route-password}}}
            - {name: ROUTE, value: "nats://route:$(ROUTE_PASSWORD)"}
          args:
            - --config=/etc/nats/nats.conf
            - --name=$(POD)
            - --store_dir=/data
            - --http_port=8222
            - --cluster_name=gdsembed
            - --cluster=$(ROUTE)@0.0.0.0:6222
            - --routes=$(ROUTE)@nats-0.nats:6222,$(ROUTE)@nats-1.nats:6222,$(ROUTE)@nats-2.nats:6222
          readinessProbe: {httpGet: {path: /healthz, port: 8222}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}, {name: config, mountPath: /etc/nats}]
      volumes: [{name: config, configMap: {name: nats}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      # JetStream uses up to three quarters of this. docs/cluster.md sizes the log at 280 GB.
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 400Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nats}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: nats}}}
