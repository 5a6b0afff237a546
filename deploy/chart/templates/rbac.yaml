{{- range list "sandlot-node" "sandlot-gateway" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace }}}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandlot-node
  namespace: {{ .Release.Namespace }}
rules:
  # Its own Lease, whose name is not known ahead.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandlot-gateway
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [sandlot-leader]
    verbs: [get, update]
  # API keys. RBAC cannot narrow this by label.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, delete]
  - apiGroups: [sandlot-rl.github.io]
    resources: [projects]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [sandlot-rl.github.io]
    resources: [imageclaims]
    verbs: [list, watch, create, delete]
  - apiGroups: [sandlot-rl.github.io]
    resources: [pools]
    verbs: [list, watch]
  - apiGroups: [sandlot-rl.github.io]
    resources: [pools/status]
    verbs: [patch]
  # What each pool's forecast has learnt.
  - apiGroups: [sandlot-rl.github.io]
    resources: [forecasts]
    verbs: [get, create, patch]
