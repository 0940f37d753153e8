apiVersion: apps/v1
kind: Deployment
metadata: { name: receiver }
spec:
  replicas: 2
  selector: { matchLabels: { app.kubernetes.io/name: flamelake-receiver } }
  template:
    metadata: { labels: { app.kubernetes.io/name: flamelake-receiver } }
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Each Service would otherwise become FLAMELAKE_ variables.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      # A role needs a temporary file to profile itself.
      volumes: [{ name: tmp, emptyDir: { sizeLimit: 512Mi } }]
      containers:
        - name: receiver
          image: flamelake
          command: [flamelake, receiver, --listen, "0.0.0.0:4040"]
          envFrom: [{ configMapRef: { name: flamelake } }, { secretRef: { name: flamelake } }]
          ports: [{ name: http, containerPort: 4040 }]
          startupProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe: { httpGet: { path: /ready, port: http }, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { path: /health, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          # Until its Service has stopped sending it requests.
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          resources: { requests: { cpu: 250m, memory: 256Mi }, limits: { memory: 2Gi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
---
apiVersion: v1
kind: Service
metadata: { name: receiver }
spec:
  selector: { app.kubernetes.io/name: flamelake-receiver }
  ports: [{ name: http, port: 4040 }]
