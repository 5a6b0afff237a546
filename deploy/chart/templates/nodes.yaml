{{- range $name, $pool := .Values.pools }}
{{- if not (kindIs "invalid" $pool) }}
{{- $node := $.Values.node }}
apiVersion: sandlot-rl.github.io/v1alpha1
kind: Pool
metadata:
  name: {{ $name | quote }}
  namespace: {{ $.Release.Namespace }}
spec: {{ pick $pool "minNodes" "maxNodes" "targetPercent" "maxWarm" | toJson }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sandlot-node-{{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "sandlot.labels" "node" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "sandlot.labels" "node" | nindent 6 }}
      sandlot-rl.github.io/pool: {{ $name | quote }}
  template:
    metadata:
      labels: {{- include "sandlot.labels" "node" | nindent 8 }}
        sandlot-rl.github.io/pool: {{ $name | quote }}
      annotations: {{ toJson $node.podAnnotations }}
    spec:
      serviceAccountName: sandlot-node
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      priorityClassName: {{ quote $node.priorityClassName }}
      nodeSelector: {{ $pool.nodeSelector | default (dict "sandlot-rl.github.io/pool" $name) | toJson }}
      tolerations:
        - {key: sandlot-rl.github.io/pool, operator: Exists}
        {{- include "sandlot.more" $pool.tolerations | nindent 8 }}
      enableServiceLinks: false
      # The end of a container's own PID namespace would kill every sandbox.
      hostPID: true
      containers:
        - name: node
          {{- include "sandlot.container" $ | nindent 10 }}
          args:
            - serve
            - --listen=:7070
            - --advertise=$(POD_IP)
            - --data=/var/lib/sandlot
            - --copy-usr
            - --cgroup={{ $node.cgroup }}
            - --node-pool={{ $name }}
            - --node-label=machine=$(MACHINE)
            - --zone=$(ZONE)
            - --log-format=json
            {{- with $.Values.tierRepository }}
            - --tier-repository={{ . }}
            {{- end }}
            {{- include "sandlot.more" $node.args | nindent 12 }}
            {{- include "sandlot.more" $pool.args | nindent 12 }}
          env:
            {{- include "sandlot.key" $ | nindent 12 }}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: MACHINE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # Empty, unless the cluster copies a machine's topology labels to its pods.
            - name: ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
            {{- include "sandlot.more" $node.env | nindent 12 }}
          securityContext: {privileged: true, runAsUser: 0}
          resources: {{ toJson $node.resources }}
          readinessProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /var/lib/sandlot}
            - {name: run, mountPath: /run/sandlot}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            # A container's own /dev would lack the loop devices that are made after its start.
            - {name: devices, mountPath: /dev}
            {{- include "sandlot.more" $node.volumeMounts | nindent 12 }}
          # The default is a file in /dev.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
      volumes:
        - {name: data, hostPath: {path: {{ quote $node.dataDir }}, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/sandlot, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: devices, hostPath: {path: /dev, type: Directory}}
        {{- include "sandlot.more" $node.volumes | nindent 8 }}
---
{{- end }}
{{- end }}
