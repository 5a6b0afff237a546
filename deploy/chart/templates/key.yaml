{{- if not .Values.apiKeySecret }}
{{- $made := lookup "v1" "Secret" .Release.Namespace "sandlot-api-key" }}
apiVersion: v1
kind: Secret
metadata:
  name: sandlot-api-key
  namespace: {{ .Release.Namespace }}
data:
  {{- /* The E2B SDKs send no other form of key. */}}
  key: {{ dig "data" "key" (randBytes 32 | sha256sum | trunc 48 | print "e2b_" | b64enc) $made }}
{{- end }}
