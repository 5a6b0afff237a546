{{- define "sandlot.labels" -}}
app.kubernetes.io/name: sandlot
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "sandlot.container" -}}
image: {{ required "set image to the one that `make cluster-image` builds" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
ports:
  - {name: api, containerPort: 7070}
{{- end }}

{{- define "sandlot.key" -}}
- name: SANDLOT_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ .Values.apiKeySecret | default "sandlot-api-key" | quote }}, key: key}
{{- end }}

{{/* More items for a list, which may be none. */}}
{{- define "sandlot.more" -}}
{{- with . }}{{ toYaml . }}{{ end }}
{{- end }}
