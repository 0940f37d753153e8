apiVersion: apps/v1
kind: Deployment
metadata: { name: worker }
spec:
  replicas: 2
  selector: { matchLabels: { app.kubernetes.io/name: flamelake-worker } }
  template:
    metadata: { labels: { app.kubernetes.io/name: flamelake-worker } }
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Each Service would otherwise become FLAMELAKE_ variables.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      # A role needs a temporary file to profile itself.
      volumes: [{ name: tmp, emptyDir: { sizeLimit: 512Mi } }]
      containers:
        - name: worker
          image: flamelake
          command: [flamelake, worker, --listen, "0.0.0.0:4040"]
          envFrom: [{ configMapRef: { name: flamelake } }, { secretRef: { name: flamelake } }]
          ports: [{ name: http, containerPort: 4040 }]
          startupProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe: { httpGet: { path: /ready, port: http }, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { path: /health, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          # Until its Service has stopped sending it requests.
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          resources: { requests: { cpu: "1", memory: 1Gi }, limits: { memory: 5Gi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
---
apiVersion: v1
kind: Service
metadata: { name: worker }
spec:
  selector: { app.kubernetes.io/name: flamelake-worker }
  # So that the name has an address for each worker.
  clusterIP: None
  ports: [{ name: http, port: 4040 }]
