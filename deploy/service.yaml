# Any node takes any request, so one service covers all the shards.
apiVersion: v1
kind: Service
metadata: {name: gdsserve}
spec:
  selector: {app: gdsserve}
  ports: [{port: 8080}]
