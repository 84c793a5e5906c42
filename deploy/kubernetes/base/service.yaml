# Used only for service discovery of the workers' metrics endpoints.
apiVersion: v1
kind: Service
metadata:
  name: stream-tsc
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
