{{- $policyMaps := include "gpuwarden.policyMaps" . | fromJson }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpuwarden.metadata" (list . "" dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuwarden.selector" . | nindent 6 }}
      app.kubernetes.io/component: monitor
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/component" "monitor") (include "gpuwarden.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/configmaps.yaml") . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: gpuwarden
        {{- include "gpuwarden.appArmorAnnotations" (.Values.pin | ternary (list . "gpuwarden") (list . "gpuwarden" "unpin")) | indent 8 }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "gpuwarden.placement" . | nindent 6 }}
      hostPID: true
      terminationGracePeriodSeconds: 30
      {{- if not .Values.pin }}
      # An earlier revision may have had `pin`, and its programs would go on denying.
      initContainers:
        {{- include "gpuwarden.unpinContainer" . | nindent 8 }}
      {{- end }}
      containers:
        - name: gpuwarden
          {{- include "gpuwarden.image" . | nindent 10 }}
          command: [gpuwarden, watch]
          env:
            # A variable, so that `kubectl exec ... gpuwarden test-alert` finds it too.
            - {name: GPUWARDEN_CONFIG, value: /etc/gpuwarden/config/config.toml}
            - {name: GPUWARDEN_HOST_ROOT, value: /proc/1/root}
            - name: GPUWARDEN_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "gpuwarden.securityContext" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: metrics, containerPort: {{ int .Values.port }}}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: config, mountPath: /etc/gpuwarden/config, readOnly: true}
            - {name: state, mountPath: /var/lib/gpuwarden}
            - {name: tmp, mountPath: /tmp}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            {{- if .Values.pin }}
            - {name: bpf, mountPath: /sys/fs/bpf}
            {{- end }}
            {{- range $kind, $names := $policyMaps }}
            {{- range $index, $name := $names }}
            - {name: {{ $kind }}-{{ $index }}, mountPath: /etc/gpuwarden/{{ $kind }}/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- range $index, $name := .Values.secrets }}
            - {name: secret-{{ $index }}, mountPath: /etc/gpuwarden/secrets/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "gpuwarden.name" . }}}
        - name: state
          hostPath: {path: {{ quote .Values.stateDirectory }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {sizeLimit: 512Mi}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: bpf
          hostPath: {path: /sys/fs/bpf, type: Directory}
        {{- range $kind, $names := $policyMaps }}
        {{- range $index, $name := $names }}
        - name: {{ $kind }}-{{ $index }}
          configMap: {name: {{ quote $name }}}
        {{- end }}
        {{- end }}
        {{- range $index, $name := .Values.secrets }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $name }}, defaultMode: 256}
        {{- end }}
