# A value that NVIDIA's chart also has keeps its name. docs/getting-started/moving-from-nvidia.md lists those that have no effect.

image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: gpu-dra-driver
  # The chart's appVersion if empty.
  tag: ""
  # Takes the tag's place.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where NVIDIA's driver is on the nodes. If empty, each node looks in /run/nvidia/driver (GPU Operator),
# /home/kubernetes/bin/nvidia (GKE) and /.
nvidiaDriverRoot: ""
# The host's nvidia-cdi-hook. It is optional, and is found where the toolkit and the GPU Operator install it.
nvidiaCDIHookPath: ""

simulate:
  # Simulated GPUs for every node, such as "h100:4", in place of real ones. Nothing can compute on them.
  gpus: ""

driverName: gpu.nvidia.com

# The version of the cluster's oldest kube-scheduler, such as 1.36.3. Raise it after an upgrade has ended, and lower it
# before a downgrade. If empty, the scheduler may be a minor version behind the API server, so before Kubernetes 1.38
# no GPU offers shares beside partitions. docs/reference/devices.md says what else depends on it.
schedulerVersion: ""

deviceClasses:
  # gpu.nvidia.com, share.gpu.nvidia.com, mig.nvidia.com, and the class of the extended resource below.
  # Turn this off while another release owns any of them.
  create: true
  # Lets pods ask for a whole GPU by this resource. It needs Kubernetes' DRAExtendedResource gate.
  # auto: nvidia.com/gpu from Kubernetes 1.36, where that gate is on by default.
  extendedResourceName: auto
  # kubelet needs that gate too. So the resource gets a class of its own, extended-resource.gpu.nvidia.com, which leaves
  # out nodes whose kubelet is too old. true puts it on gpu.nvidia.com: set that only if every kubelet has the gate on.
  extendedResourceOnAllNodes: false

# GPUPools: the spec of each, by its name. docs/tasks/pools.md has the fields.
#   inference: {modes: [Whole, Share], share: {strategy: MPS}}
pools: {}

# Claims for pods that ask by annotation, or in another system's words, in namespaces that are labelled
# gpu.dra-driver.dev/translate=true. It needs the webhook. See docs/tasks/translation.md.
translate:
  enabled: true
  dialects:
    annotations: true
    arena: true
    hami: true
    instaslice: true
    kai: true
    nos: true
    # nvidia.com/gpu.shared, and MIG resources that end in .shared.
    shared: true
    tensorfusion: true
    volcano: true
    # nvidia.com/gpu alone. Such pods can then no longer run on nodes that still have the device plugin.
    plain: false
  # What 1 of each system's memory resource stands for.
  memoryUnits: {arena: 1Gi, hami: 1Mi, volcano: 1Mi}
  # Resources that your cluster has under names of its own, each with the name that it usually has.
  #   nvidia.com/gpualloc: nvidia.com/gpu
  resourceNames: {}
  # The replicas of each device under NVIDIA's device plugin. If unset, 4 are assumed, and each such pod gets a warning.
  #   replicas: 4
  # More GPU models, or other figures for known ones. The name is the whole product name.
  #   - {name: NVIDIA L40, memory: 46068Mi, tflops: 181}
  models: []
  # Pods carry the resource gpu.dra-driver.dev/memory-quota, for a ResourceQuota to add up, and GPU nodes list it.
  memoryQuota: true

handover:
  # Serve only the nodes that are labelled gpu.dra-driver.dev/serve=true. false on that label retires a node either way.
  onlyLabelled: false

startupTaint:
  # Tolerate this taint, and remove it from a node once that offers its GPUs. Your node group must set it.
  remove: false
  key: startup-taint.cluster-autoscaler.kubernetes.io/gpu-dra-driver

# Offer no GPU until its NVSwitch fabric is ready.
waitForFabric: true

# NVIDIA's way of sharing, for GPUs that no pool selects: memory, unlimited, or a number of shares.
consumableShares: ""

# Without DRAConsumableCapacity, give a whole GPU for a share that no pool's slots can serve. If off, it is refused.
roundUpShares: false

# Hold the pods of a PodGroup until enough of them fit.
podGroups: true

# From 6 on, the plugin logs debugging detail.
logVerbosity: 4

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""

serviceAccount:
  create: true
  # The start of the accounts' names, which end in -plugin, -mps-supervisor, -controller, -selftest and -defrag.
  name: ""
  annotations: {}

# GKE admits pods of the system priority classes only to a namespace with a quota for them. auto: on GKE.
priorityQuota: auto

# The pod settings here hold for the MPS supervisor too.
kubeletPlugin:
  kubeletPluginsDirectoryPath: /var/lib/kubelet/plugins
  kubeletRegistrarDirectoryPath: /var/lib/kubelet/plugins_registry
  priorityClassName: system-node-critical
  nodeSelector: {}
  # Without a required node affinity here, the pods go to the nodes that are labelled as having NVIDIA GPUs, or with
  # simulated GPUs to all. null also puts them on all.
  affinity: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  podAnnotations: {}
  podSecurityContext: {}
  # If empty, a node's new plugin is ready before the old one stops.
  updateStrategy: {}
  networkPolicy:
    # Lets only the controller and monitoring.from reach the plugin, and the plugin only the API server.
    enabled: false
  # By HTTPS, to callers that may get the path. Also where live usage comes from, unless the host is a loopback address.
  metrics:
    enabled: true
    gpuHttpEndpoint: ":8080"
    metricsPath: /metrics
  containers:
    gpus:
      env: []
      securityContext: {}
      # For the probes. 0 or less turns them off.
      healthcheckPort: 51516
      resources:
        requests: {cpu: 10m, memory: 112Mi}

mpsSupervisor:
  # Set no memory limit: the MPS servers and their shared memory count towards it, and their clients die with them.
  resources:
    requests: {cpu: 10m, memory: 64Mi}

# It keeps the pools of these values, and each pool's status and DeviceClass. It also serves the webhook.
controller:
  replicas: 2
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
  podAnnotations: {}
  podSecurityContext: {}
  networkPolicy:
    enabled: false
    # The peers that the API server calls from, such as [{ipBlock: {cidr: 10.0.0.0/28}}]. Required if enabled.
    apiServer: []
  # Also where `kubectl gpu` gets live usage.
  metrics:
    enabled: true
    httpEndpoint: ":8080"
    metricsPath: /metrics
  # The right to evict pods, for GPUPools with preemption, remediation, rebalancing, an updateStrategy that drains,
  # evictAfter or overrunPolicy: Evict. It has that anyway if one of `pools` asks.
  mayEvict: false
  env: []
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 512Mi}

# `kubectl gpu defrag --apply` as a CronJob. It keeps to the pools' maintenanceWindows, and its pods are placed like the
# controller's.
defrag:
  # Such as "0 * * * *". Empty: never.
  schedule: ""
  # waiting, gpu, node or a MIG profile.
  free: waiting
  maxMoves: 3
  pauseSeconds: 30
  # A label selector, as for kubectl -l: make room only on these nodes.
  nodeSelector: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# `helm test` runs `kubectl gpu selftest`, in a pod that is placed like the controller's.
selftest:
  # If empty, the node on which most can be tried.
  node: ""
  # For each mode.
  timeoutSeconds: 60

monitoring:
  # The peers that the NetworkPolicies let scrape metrics. Empty: the Prometheus Operator's pods, in any namespace.
  from: []
  # auto: if the cluster has the Prometheus Operator's kinds. Give them the labels that your Prometheus selects.
  serviceMonitor:
    enabled: auto
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: auto
    labels: {}
  # A ConfigMap, which Grafana's sidecar finds by its label.
  dashboard:
    enabled: true
    labels: {grafana_dashboard: "1"}

webhook:
  # It checks claims' parameters, amounts and quotas, translates pods, and stops an uninstall under running jobs.
  enabled: true
  servicePort: 443
  tls:
    # managed: the controller issues and renews its certificate. Or cert-manager, or secret.
    mode: managed
    certManager:
      # selfsigned, issuer or clusterissuer.
      issuerType: selfsigned
      issuerName: ""
      dnsNames: []
    secret:
      # A Secret with tls.crt and tls.key, and in base64 what the API server should trust.
      name: ""
      caBundle: ""
