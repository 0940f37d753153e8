# For alerts, add FLAMELAKE_PUBLIC_URL and FLAMELAKE_ALERTMANAGER to settings.yaml, or FLAMELAKE_ALERT_SLACK to the secret.
apiVersion: apps/v1
kind: Deployment
metadata: { name: watcher }
spec:
  replicas: 1
  selector: { matchLabels: { app.kubernetes.io/name: flamelake-watcher } }
  template:
    metadata: { labels: { app.kubernetes.io/name: flamelake-watcher } }
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Each Service would otherwise become FLAMELAKE_ variables.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      # A role needs a temporary file to profile itself.
      volumes: [{ name: tmp, emptyDir: { sizeLimit: 512Mi } }]
      containers:
        - name: watcher
          image: flamelake
          command: [flamelake, watcher, --listen, "0.0.0.0:4040"]
          envFrom: [{ configMapRef: { name: flamelake } }, { secretRef: { name: flamelake } }]
          ports: [{ name: http, containerPort: 4040 }]
          startupProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe: { httpGet: { path: /ready, port: http }, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { path: /health, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          resources: { requests: { cpu: 100m, memory: 1Gi }, limits: { memory: 3Gi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
