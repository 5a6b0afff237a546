{{- $gateway := .Values.gateway }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandlot-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandlot.labels" "gateway" | nindent 4 }}
spec:
  replicas: {{ $gateway.replicas }}
  selector:
    matchLabels: {{- include "sandlot.labels" "gateway" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandlot.labels" "gateway" | nindent 8 }}
      annotations: {{ toJson $gateway.podAnnotations }}
    spec:
      serviceAccountName: sandlot-gateway
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ quote $gateway.priorityClassName }}
      nodeSelector: {{ toJson $gateway.nodeSelector }}
      tolerations: {{ toJson $gateway.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sandlot.labels" "gateway" | nindent 14 }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          {{- include "sandlot.container" . | nindent 10 }}
          args:
            - gateway
            - --listen=:7070
            - --log-format=json
            {{- if $gateway.tlsSecret }}
            - --tls-cert=/etc/sandlot/tls/tls.crt
            - --tls-key=/etc/sandlot/tls/tls.key
            {{- end }}
            {{- include "sandlot.more" $gateway.args | nindent 12 }}
          env:
            {{- include "sandlot.key" . | nindent 12 }}
            {{- include "sandlot.more" $gateway.env | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson $gateway.resources }}
          readinessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ if $gateway.tlsSecret }}HTTPS{{ else }}HTTP{{ end }}}
            periodSeconds: 2
          # It serves on until the Service has stopped sending to it.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $gateway.tlsSecret }}
            - {name: tls, mountPath: /etc/sandlot/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $gateway.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: sandlot
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandlot.labels" "gateway" | nindent 4 }}
  annotations: {{ toJson $gateway.service.annotations }}
spec:
  type: {{ $gateway.service.type }}
  selector: {{- include "sandlot.labels" "gateway" | nindent 4 }}
  ports:
    - {name: api, port: {{ $gateway.service.port }}, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandlot-gateway
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "sandlot.labels" "gateway" | nindent 6 }}
