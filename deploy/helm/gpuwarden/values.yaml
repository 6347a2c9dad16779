image:
  # Required: where you pushed the image that deploy/Containerfile builds.
  repository: ""
  # The chart's appVersion, unless set. A digest (sha256:...) replaces the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# gpuwarden's configuration file, as YAML. Findings always go to the pod's log too.
config:
  format: jsonl
  store: /var/lib/gpuwarden/findings.db
  capture_dir: /var/lib/gpuwarden/captures
  destinations: []

# Deny what rules say to deny. With `pin`, that goes on while a pod restarts.
enforce: false
pin: false

# File names and their text, as from --set-file 'rules.own\.yaml=own.yaml'.
rules: {}
profiles: {}
# Names of your own ConfigMaps of such files.
ruleConfigMaps: []
profileConfigMaps: []
# Names of Secrets. Each key appears as /etc/gpuwarden/secrets/NAME/KEY.
secrets: []
env: []

# The node's folder for /var/lib/gpuwarden. It outlives pods and the release.
stateDirectory: /var/lib/gpuwarden
# Of metrics and probes, in the pod's own network.
port: 9477

# These need the Prometheus Operator. `labels` are those that your Prometheus selects.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# A node that has any of these labels gets a pod. With none listed, every node does.
gpuNodeLabels:
  - nvidia.com/gpu.present
  - feature.node.kubernetes.io/pci-10de.present
  - feature.node.kubernetes.io/pci-0302_10de.present
  - feature.node.kubernetes.io/pci-0300_10de.present
  - cloud.google.com/gke-accelerator
nodeSelector: {}
tolerations:
  - operator: Exists
priorityClassName: ""
podLabels: {}
podAnnotations: {}
maxUnavailable: 10%

resources:
  requests:
    cpu: 100m
    memory: 384Mi
  # The parser of GPU code may take 1.5 GiB. A CPU limit would turn bursts into lost records.
  limits:
    memory: 2Gi

securityContext:
  runAsUser: 0
  runAsGroup: 0
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
    add:
      - SYS_ADMIN # loads eBPF programs and attaches probes
      - SYS_PTRACE # reads other processes' roots, maps and GPU code
      - DAC_READ_SEARCH # reads bundles and libraries that belong to other users
      - SETUID # starts the parser of GPU code as nobody
      - SETGID
      - KILL # stops that parser, and what a rule says to kill
      - SYSLOG # reads Xids from the kernel's log
  seccompProfile:
    type: Unconfined
  # The usual profiles keep a container from reading the host's processes.
  appArmorProfile:
    type: Unconfined
  seLinuxOptions:
    type: spc_t

# How long `helm uninstall` waits for every node to drop its pinned programs.
unpinTimeoutSeconds: 240
