{{- /*
After the monitors are deleted, a DaemonSet unpins on each node. Helm does not wait for a hook that
is a DaemonSet, so a Job waits for it. A preStop hook would instead unpin at every upgrade.
*/}}
{{- define "gpuwarden.hook" -}}
{{ include "gpuwarden.metadata" (list (first .) "-unpin" dict) }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- define "gpuwarden.unprivileged" -}}
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 128Mi}
securityContext:
  runAsNonRoot: true
  runAsUser: 65534
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}
{{- if .Values.pin }}
{{- $name := printf "%s-unpin" (include "gpuwarden.name" .) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpuwarden.hook" (list . 0) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuwarden.selector" . | nindent 6 }}
      app.kubernetes.io/component: unpin
  template:
    metadata:
      labels:
        {{- include "gpuwarden.labels" . | nindent 8 }}
        app.kubernetes.io/component: unpin
      {{- with include "gpuwarden.appArmorAnnotations" (list . "unpin") }}
      annotations:
        {{- indent 8 . }}
      {{- end }}
    spec:
      {{- include "gpuwarden.placement" . | nindent 6 }}
      terminationGracePeriodSeconds: 1
      initContainers:
        {{- include "gpuwarden.unpinContainer" . | nindent 8 }}
      containers:
        - name: done
          {{- include "gpuwarden.image" . | nindent 10 }}
          command: [sleep, infinity]
          {{- include "gpuwarden.unprivileged" . | nindent 10 }}
      volumes:
        - name: bpf
          hostPath: {path: /sys/fs/bpf, type: Directory}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuwarden.hook" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpuwarden.hook" (list . 0) | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $name }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpuwarden.hook" (list . 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gpuwarden.hook" (list . 2) | nindent 2 }}
spec:
  activeDeadlineSeconds: {{ int .Values.unpinTimeoutSeconds }}
  template:
    spec:
      {{- include "gpuwarden.pullSecrets" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      nodeSelector: {kubernetes.io/os: linux}
      # Not the monitor's, which would let it land on a node that is down.
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: wait
          {{- include "gpuwarden.image" . | nindent 10 }}
          command: [python3, -uc, {{ .Files.Get "files/wait_for_daemonset.py" | toJson }}]
          args: [{{ quote .Release.Namespace }}, {{ $name }}, /var/run/secrets/kubernetes.io/serviceaccount]
          {{- include "gpuwarden.unprivileged" . | nindent 10 }}
{{- end }}
