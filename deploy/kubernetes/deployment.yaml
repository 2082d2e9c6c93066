apiVersion: apps/v1
kind: Deployment
metadata:
  name: example
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: example
  template:
    metadata:
      labels:
        app.kubernetes.io/name: example
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9380"
        prometheus.io/path: /metrics
    spec:
      # For the whole pod. heatsink is told to stop only once the application has gone, and
      # gets what that leaves. Allow the application's own time, and three times redis.timeout
      # (15 s by default) for the last folds.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        - name: heatsink
          image: heatsink
          restartPolicy: Always # which makes it a sidecar: started first, stopped last
          args: [serve, --config, /etc/heatsink/heatsink.yaml]
          ports:
            - {name: heatsink-admin, containerPort: 9380}
          # The application starts when this passes. No probe depends on Redis.
          startupProbe:
            httpGet: {path: /readyz, port: heatsink-admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: heatsink-admin}
            periodSeconds: 5
            timeoutSeconds: 3
          # Patient, since a restart in a surge would drop every connection.
          livenessProbe:
            httpGet: {path: /healthz, port: heatsink-admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # heatsink fits its cache and clients to the memory limit. It runs on half
          # of the CPU limit, which leaves room not to be throttled.
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {cpu: "2", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole directory: a subPath never sees a change.
            - {name: heatsink-config, mountPath: /etc/heatsink, readOnly: true}
            - {name: heatsink-journal, mountPath: /var/lib/heatsink}
            - {name: heatsink-socket, mountPath: /run/heatsink}

      containers:
        # Your application goes here, with 127.0.0.1:6380 as its Redis.
        - name: application
          image: redis:8
          command: [sh, -c, "trap exit TERM; while :; do redis-cli -p 6380 PING; sleep 1; done"]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: heatsink-socket, mountPath: /run/heatsink}

      volumes:
        - name: heatsink-config
          configMap: {name: heatsink}
        # Outlives a crash of the container, though not the pod.
        - name: heatsink-journal
          emptyDir: {}
        # For a Unix socket; see configmap.yaml.
        - name: heatsink-socket
          emptyDir: {}
