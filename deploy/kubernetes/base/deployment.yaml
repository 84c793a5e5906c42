apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-tsc
spec:
  replicas: 2
  # One at a time, since each partition that moves has to be restored.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      # Service links would add variables such as STREAM_TSC_PORT to the settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Allows 10 s for the final snapshots, after up to a minute of write retries.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: stream-tsc}
      containers:
        - name: stream-tsc
          image: stream-tsc
          args: [run]
          envFrom:
            - configMapRef: {name: stream-tsc}
          env:
            - name: STREAM_TSC_SASL_USERNAME
              valueFrom:
                secretKeyRef: {name: stream-tsc-kafka, key: username, optional: true}
            # By default, the libraries size their thread pools by the node's core count.
            - {name: OMP_NUM_THREADS, value: "1"}
            - {name: OPENBLAS_NUM_THREADS, value: "1"}
          ports:
            - {name: metrics, containerPort: 9464}
          # Not /readyz, which would kill a worker that waits for the cluster or a long restore.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          # See docs/guides/sizing.md. A CPU limit would only add pauses.
          resources:
            requests: {cpu: "1", memory: 1536Mi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Mount directories, since a file mounted with subPath is never updated.
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: cache, mountPath: /var/cache/stream-tsc}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: stream-tsc-models}
        - name: secrets
          secret: {secretName: stream-tsc-kafka, defaultMode: 0440, optional: true}
        - name: cache
          emptyDir: {sizeLimit: 256Mi}
