{{/* What the plugin's pod and the MPS supervisor's have in common. */}}

{{- define "gpu-dra-driver.stateDirectory" -}}
{{- clean .Values.kubeletPlugin.kubeletPluginsDirectoryPath }}/{{ .Values.driverName -}}
{{- end -}}

{{- define "gpu-dra-driver.gpuNodes" -}}
nodeSelectorTerms:
  {{- range $label, $value := dict
    "nvidia.com/gpu.present" "true"
    "feature.node.kubernetes.io/pci-10de.present" "true"
    "feature.node.kubernetes.io/pci-0300_10de.present" "true"
    "feature.node.kubernetes.io/pci-0302_10de.present" "true"
    "feature.node.kubernetes.io/cpu-model.vendor_id" "NVIDIA"
    "karpenter.k8s.aws/instance-gpu-manufacturer" "nvidia"
    "kubernetes.azure.com/accelerator" "nvidia"
  }}
  - matchExpressions: [{key: {{ $label }}, operator: In, values: [{{ quote $value }}]}]
  {{- end }}
  - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "gpu-dra-driver.nodePod" -}}
{{- $root := first . }}{{ $settings := deepCopy $root.Values.kubeletPlugin -}}
{{- if $root.Values.startupTaint.remove -}}
{{- $_ := set $settings "tolerations" (append ($settings.tolerations | default list) (dict "key" $root.Values.startupTaint.key "operator" "Exists")) -}}
{{- end -}}
{{- $affinity := deepCopy ($settings.affinity | default dict) -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $nodes := $affinity.nodeAffinity | default dict -}}
{{- if and (kindIs "map" $settings.affinity) (not $root.Values.simulate.gpus) (not (hasKey $nodes $required)) -}}
{{- $_ := set $affinity "nodeAffinity" (set $nodes $required (include "gpu-dra-driver.gpuNodes" . | fromYaml)) -}}
{{- end -}}
{{ include "gpu-dra-driver.pod" (append . $settings) }}
{{- with $affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "gpu-dra-driver.nodeAnnotations" -}}
{{- merge (dict) (.Values.kubeletPlugin.podAnnotations | default dict) (dict "openshift.io/required-scc" "privileged") | toYaml -}}
{{- end -}}

{{- define "gpu-dra-driver.nodeArguments" -}}
- {{ print "--driver-name=" .Values.driverName | quote }}
- {{ print "--plugins-dir=" (clean .Values.kubeletPlugin.kubeletPluginsDirectoryPath) | quote }}
- --host-root=/host
{{- if .Values.simulate.gpus }}
- {{ printf "--driver-root=%s/simulator" (include "gpu-dra-driver.stateDirectory" .) | quote }}
{{- else if .Values.nvidiaDriverRoot }}
- {{ print "--host-driver-root=" (clean .Values.nvidiaDriverRoot) | quote }}
{{- end }}
{{- end -}}

{{- define "gpu-dra-driver.supervisorPod" -}}
{{ include "gpu-dra-driver.nodePod" (list . "mps-supervisor") }}
automountServiceAccountToken: false
# An MPS server looks itself up by the host's process id.
hostPID: true
containers:
  - name: supervisor
    {{- include "gpu-dra-driver.image" . | nindent 4 }}
    args:
      - mps-supervisor
      {{- include "gpu-dra-driver.nodeArguments" . | nindent 6 }}
      - --probe-port=8081
    env:
      {{- include "gpu-dra-driver.fieldVariables" (dict "POD_IP" "status.podIP") | trim | nindent 6 }}
    securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
    resources: {{ toJson .Values.mpsSupervisor.resources }}
    terminationMessagePolicy: FallbackToLogsOnError
    # No liveness probe: a restart would end every MPS client on the node.
    readinessProbe:
      httpGet: {path: /readyz, port: 8081}
      periodSeconds: 5
      timeoutSeconds: 5
    volumeMounts:
      - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
      # The daemons' shared memory is mounted here, and their clients must get it.
      - {name: state, mountPath: {{ include "gpu-dra-driver.stateDirectory" . | quote }}, mountPropagation: Bidirectional}
volumes:
  - {name: host, hostPath: {path: /}}
  - {name: state, hostPath: {path: {{ include "gpu-dra-driver.stateDirectory" . | quote }}, type: DirectoryOrCreate}}
{{- end -}}

{{- define "gpu-dra-driver.supervisorRevision" -}}
{{- print (include "gpu-dra-driver.nodeAnnotations" .) (include "gpu-dra-driver.supervisorPod" .) | sha256sum | trunc 16 -}}
{{- end -}}
