apiVersion: apps/v1
kind: Deployment
metadata: { name: ingester }
spec:
  replicas: 2
  selector: { matchLabels: { app.kubernetes.io/name: flamelake-ingester } }
  template:
    metadata: { labels: { app.kubernetes.io/name: flamelake-ingester } }
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Each Service would otherwise become FLAMELAKE_ variables.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      # A role needs a temporary file to profile itself.
      volumes: [{ name: tmp, emptyDir: { sizeLimit: 512Mi } }]
      containers:
        - name: ingester
          image: flamelake
          command: [flamelake, ingester, --listen, "0.0.0.0:4040"]
          envFrom: [{ configMapRef: { name: flamelake } }, { secretRef: { name: flamelake } }]
          ports: [{ name: http, containerPort: 4040 }]
          startupProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe: { httpGet: { path: /ready, port: http }, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { path: /health, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          resources: { requests: { cpu: 500m, memory: 1Gi }, limits: { memory: 3Gi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
