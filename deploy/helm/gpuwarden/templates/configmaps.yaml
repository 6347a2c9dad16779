{{- if and .Values.pin (not .Values.enforce) }}
  {{- fail "pin needs enforce." }}
{{- end }}
{{- $config := deepCopy .Values.config }}
{{- range list "enforce" "pin" }}
  {{- if hasKey $config . }}
    {{- fail (printf "Set %s, not config.%s: the pod's mounts depend on it." . .) }}
  {{- end }}
  {{- $_ := set $config . (get $.Values .) }}
{{- end }}
{{- $_ := set $config "listen" ($config.listen | default (printf "0.0.0.0:%d" (int .Values.port))) }}
{{- range $kind, $names := include "gpuwarden.policyMaps" . | fromJson }}
  {{- $key := eq $kind "rules" | ternary "rules" "profile" }}
  {{- range $names }}
    {{- $_ := set $config $key (append (get $config $key | default list) (printf "/etc/gpuwarden/%s/%s" $kind .)) }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuwarden.metadata" (list . "" dict) | nindent 2 }}
data:
  config.toml: |
    {{- range $key, $value := $config }}
    {{- if not (kindIs "invalid" $value) }}
    {{ $key }} = {{ include "gpuwarden.toml" $value }}
    {{- end }}
    {{- end }}
{{- range $kind := list "rules" "profiles" }}
{{- with get $.Values $kind }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuwarden.metadata" (list $ (printf "-%s" $kind) dict) | nindent 2 }}
data: {{ toJson . }}
{{- end }}
{{- end }}
