apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-tsc
spec:
  maxUnavailable: 1
  # Otherwise unready workers, as in a Kafka outage, would block a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: stream-tsc}
