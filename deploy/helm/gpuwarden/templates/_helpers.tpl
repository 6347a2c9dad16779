{{- define "gpuwarden.name" -}}
{{- contains "gpuwarden" .Release.Name | ternary .Release.Name (printf "%s-gpuwarden" .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "gpuwarden.selector" -}}
app.kubernetes.io/name: gpuwarden
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpuwarden.labels" -}}
{{ include "gpuwarden.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the context, a suffix of the name, and more labels. */}}
{{- define "gpuwarden.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "gpuwarden.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "gpuwarden.labels" $root | fromYaml) (index . 2) | toYaml | nindent 2 }}
{{- end }}

{{- define "gpuwarden.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "Set image.repository to where you pushed the image of deploy/Containerfile." $image.repository -}}
{{- if regexMatch "[:@][^/]*$" $repository -}}
  {{- fail "image.repository takes no tag or digest; set image.tag or image.digest." -}}
{{- end -}}
{{- $tag := $image.tag | default .Chart.AppVersion | toJson | trimAll "\"" -}}
image: {{ empty $image.digest | ternary (printf "%s:%s" $repository $tag) (printf "%s@%s" $repository $image.digest) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "gpuwarden.pullSecrets" -}}
imagePullSecrets:
  {{- range .Values.image.pullSecrets }}
  - name: {{ quote . }}
  {{- else }} []
  {{- end }}
{{- end }}

{{/* What the pods on GPU nodes have in common. */}}
{{- define "gpuwarden.placement" -}}
{{ include "gpuwarden.pullSecrets" . }}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.gpuNodeLabels }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        {{- range . }}
        - matchExpressions:
            - {key: {{ quote . }}, operator: Exists}
        {{- end }}
{{- end }}
{{- end }}

{{/* Before Kubernetes 1.30, an AppArmor profile is named by an annotation. */}}
{{- define "gpuwarden.securityContext" -}}
{{- $old := semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version -}}
securityContext: {{ $old | ternary (omit .Values.securityContext "appArmorProfile") .Values.securityContext | toJson }}
{{- end }}

{{/* Takes the context and the names of containers. */}}
{{- define "gpuwarden.appArmorAnnotations" -}}
{{- $root := first . -}}
{{- $profile := $root.Values.securityContext.appArmorProfile -}}
{{- if and $profile (semverCompare "<1.30.0-0" $root.Capabilities.KubeVersion.Version) -}}
{{- $names := dict "Unconfined" "unconfined" "RuntimeDefault" "runtime/default" "Localhost" (printf "localhost/%v" $profile.localhostProfile) -}}
{{- range rest . }}
container.apparmor.security.beta.kubernetes.io/{{ . }}: {{ get $names $profile.type }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gpuwarden.unpinContainer" -}}
- name: unpin
  {{- include "gpuwarden.image" . | nindent 2 }}
  command: [gpuwarden, unpin]
  {{- include "gpuwarden.securityContext" . | nindent 2 }}
  resources: {{ toJson .Values.resources }}
  volumeMounts:
    - {name: bpf, mountPath: /sys/fs/bpf}
{{- end }}

{{/* A TOML value. Helm's own toToml would write 30 as 30.0. */}}
{{- define "gpuwarden.toml" -}}
{{- $items := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- if not (kindIs "invalid" $value) -}}
      {{- $items = append $items (printf "%s = %s" (toJson $key) (include "gpuwarden.toml" $value)) -}}
    {{- end -}}
  {{- end -}}
  {{- printf "{ %s }" (join ", " $items) -}}
{{- else if kindIs "slice" . -}}
  {{- range . }}{{ $items = append $items (include "gpuwarden.toml" .) }}{{ end -}}
  {{- printf "[%s]" (join ", " $items) -}}
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end }}

{{/* The names of the ConfigMaps of rules and of profiles, as JSON. */}}
{{- define "gpuwarden.policyMaps" -}}
{{- $maps := dict "rules" .Values.ruleConfigMaps "profiles" .Values.profileConfigMaps -}}
{{- range $kind := list "rules" "profiles" -}}
  {{- if get $.Values $kind -}}
    {{- $_ := set $maps $kind (prepend (get $maps $kind | default list) (printf "%s-%s" (include "gpuwarden.name" $) $kind)) -}}
  {{- end -}}
{{- end -}}
{{- toJson $maps -}}
{{- end }}
