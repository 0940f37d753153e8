apiVersion: apps/v1
kind: Deployment
metadata: { name: query }
spec:
  replicas: 1
  selector: { matchLabels: { app.kubernetes.io/name: flamelake-query } }
  template:
    metadata: { labels: { app.kubernetes.io/name: flamelake-query } }
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Each Service would otherwise become FLAMELAKE_ variables.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      # A role needs a temporary file to profile itself.
      volumes: [{ name: tmp, emptyDir: { sizeLimit: 512Mi } }]
      containers:
        - name: query
          image: flamelake
          command: [flamelake, query, --listen, "0.0.0.0:4040", --postgres-listen, "0.0.0.0:5432",
                    --receiver, "http://receiver:4040", --worker, "worker:4040"]
          envFrom: [{ configMapRef: { name: flamelake } }, { secretRef: { name: flamelake } }]
          ports: [{ name: http, containerPort: 4040 }, { name: postgres, containerPort: 5432 }]
          startupProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe: { httpGet: { path: /ready, port: http }, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { path: /health, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          # Until its Service has stopped sending it requests.
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          resources: { requests: { cpu: "1", memory: 2Gi }, limits: { memory: 6Gi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
---
apiVersion: v1
kind: Service
metadata: { name: query }
spec:
  selector: { app.kubernetes.io/name: flamelake-query }
  ports: [{ name: http, port: 4040 }, { name: postgres, port: 5432 }]
