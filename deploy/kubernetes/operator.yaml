apiVersion: v1
kind: Namespace
metadata:
  name: quorate
---
# Source: quorate/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "quorate-operator"
  namespace: "quorate"
---
# Source: quorate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "quorate-operator"
rules:
  - apiGroups: [quorate.io]
    resources: [etcdclusters]
    verbs: [get, list, watch]
  - apiGroups: [quorate.io]
    resources: [etcdclusters/status]
    verbs: [update]
  # A changed spec replaces Pods. They are all that the operator deletes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # storage.whenDeleted sets the claims' owner.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps, secrets, serviceaccounts, services]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch]
  # Without bind and escalate, it can give agents only permissions that it has itself.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    verbs: [get, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
# Source: quorate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "quorate-operator"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "quorate-operator"
subjects:
  - kind: ServiceAccount
    name: "quorate-operator"
    namespace: "quorate"

---
# Source: quorate/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "quorate-operator"
  namespace: "quorate"
spec:
  # Clusters serve and heal without the operator, so one is enough.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: quorate-operator
      app.kubernetes.io/instance: "quorate"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: quorate-operator
        app.kubernetes.io/instance: "quorate"
    spec:
      serviceAccountName: "quorate-operator"
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "quorate:dev"
          command: [quorate-operator]
          args:
            - "--image=quorate:dev"
            - --health-listen=:8081
            - --metrics-listen=:8080
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
