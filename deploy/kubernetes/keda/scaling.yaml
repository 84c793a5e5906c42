apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stream-tsc
spec:
  scaleTargetRef: {name: stream-tsc}
  # Size for the baseline load. Never 0: only a running worker reports silent devices.
  minReplicaCount: 2
  # Replicas beyond the input topic's partition count are idle.
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      # Reassigning a partition adds lag during its restore, and lag stays near 0 at any utilization
      # below saturation. So scaling is slow in both directions.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies: [{type: Percent, value: 100, periodSeconds: 300}]
        scaleDown:
          stabilizationWindowSeconds: 1800
          policies: [{type: Pods, value: 1, periodSeconds: 600}]
  triggers:
    - type: kafka
      authenticationRef: {name: stream-tsc}
      metadata:
        bootstrapServersFromEnv: STREAM_TSC_BROKERS
        consumerGroupFromEnv: STREAM_TSC_NAME
        topicFromEnv: STREAM_TSC_TOPIC
        # Lag per worker, in offsets. It is far above the lag that transaction markers and the
        # commit interval add for an unsaturated worker.
        lagThreshold: "50000"
        offsetResetPolicy: earliest
        allowIdleConsumers: "false"
        # The default, 1.0.0, is older than Kafka 4 supports.
        version: 2.8.0
        sasl: scram_sha512
        tls: enable
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: stream-tsc
spec:
  secretTargetRef:
    - {parameter: username, name: stream-tsc-kafka, key: username}
    - {parameter: password, name: stream-tsc-kafka, key: password}
    - {parameter: ca, name: stream-tsc-kafka, key: ca.crt}
