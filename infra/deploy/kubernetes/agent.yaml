apiVersion: v1
kind: ServiceAccount
metadata: { name: agent }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: flamelake-agent }
rules: [{ apiGroups: [""], resources: [pods], verbs: [list, watch] }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: flamelake-agent }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flamelake-agent }
subjects: [{ kind: ServiceAccount, name: agent, namespace: flamelake }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: agent }
spec:
  # Change the number in --shard with it.
  replicas: 2
  serviceName: agent
  podManagementPolicy: Parallel
  selector: { matchLabels: { app.kubernetes.io/name: flamelake-agent } }
  template:
    metadata: { labels: { app.kubernetes.io/name: flamelake-agent } }
    spec:
      serviceAccountName: agent
      # A CPU profile that is running is never dropped.
      terminationGracePeriodSeconds: 360
      # Each Service would otherwise become FLAMELAKE_ variables.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      volumes: [{ name: spool, emptyDir: { sizeLimit: 512Mi } }, { name: tmp, emptyDir: { sizeLimit: 64Mi } }]
      containers:
        - name: agent
          image: flamelake
          command: [flamelake-agent, --kubernetes, --shard, "$(POD_NAME)/2", --agent-name, "$(POD_NAME)",
                    --receiver, "http://receiver:4040", --data-dir, /var/lib/flamelake]
          envFrom: [{ configMapRef: { name: flamelake } }]
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: FLAMELAKE_TOKEN, valueFrom: { secretKeyRef: { name: flamelake, key: FLAMELAKE_WRITE_TOKEN } } }
            # Not the whole Secret: an agent has no use for the admin token or the bucket.
            - { name: FLAMELAKE_KAFKA_USER, valueFrom: { secretKeyRef: { name: flamelake, key: FLAMELAKE_KAFKA_USER, optional: true } } }
            - { name: FLAMELAKE_KAFKA_PASSWORD, valueFrom: { secretKeyRef: { name: flamelake, key: FLAMELAKE_KAFKA_PASSWORD, optional: true } } }
          volumeMounts: [{ name: spool, mountPath: /var/lib/flamelake }, { name: tmp, mountPath: /tmp }]
          resources: { requests: { cpu: 100m, memory: 128Mi }, limits: { memory: 1Gi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
