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
{{- if or (not (hasSuffix (printf ":%d" (int .Values.port)) (toString $config.listen))) (regexMatch `^(127\.|localhost:|\[::1\])` (toString $config.listen)) }}
  {{- fail (printf "config.listen must be like [::]:%d, where the probes reach it. Set port for another port." (int .Values.port)) }}
{{- end }}
{{- range $kind, $names := include "gpuwarden.policyMaps" . | fromJson }}
  {{- $key := eq $kind "rules" | ternary "rules" "profile" }}
  {{- range $names }}
    {{- $given := get $config $key | default list }}
    {{- $_ := set $config $key (append (kindIs "slice" $given | ternary $given (list $given)) (printf "/etc/gpuwarden/%s/%s" $kind .)) }}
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
