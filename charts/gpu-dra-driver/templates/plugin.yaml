{{- $settings := .Values.kubeletPlugin }}
{{- $container := $settings.containers.gpus }}
{{- $plugins := clean $settings.kubeletPluginsDirectoryPath }}
{{- $registry := clean $settings.kubeletRegistrarDirectoryPath }}
{{- $hasProbes := gt (int $container.healthcheckPort) 0 }}
{{- $privileged := dict "privileged" true "runAsUser" 0 "runAsGroup" 0 "readOnlyRootFilesystem" true -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "plugin") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpu-dra-driver.selector" (list . "plugin") | nindent 6 }}
  {{- if $settings.updateStrategy }}
  updateStrategy: {{ toJson $settings.updateStrategy }}
  {{- else }}
  # All at once, or nodes that lack NVIDIA's driver, and so are never ready, would hold up the rest.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "gpu-dra-driver.selector" (list . "plugin") | nindent 8 }}
      annotations:
        {{- include "gpu-dra-driver.nodeAnnotations" . | nindent 8 }}
    spec:
      {{- include "gpu-dra-driver.nodePod" (list . "plugin") | nindent 6 }}
      # NVML lists only the processes of its caller's namespace, and a device in use must never look idle.
      hostPID: true
      {{- with .Values.simulate.gpus }}
      initContainers:
        - name: simulate-gpus
          {{- include "gpu-dra-driver.image" $ | nindent 10 }}
          args:
            - simulate-gpus
            - {{ printf "--driver-root=%s/simulator" (include "gpu-dra-driver.stateDirectory" $) | quote }}
            - {{ quote . }}
          env:
            {{- include "gpu-dra-driver.fieldVariables" (dict "NODE_NAME" "spec.nodeName") | trim | nindent 12 }}
          securityContext: {{ toJson $privileged }}
          resources: {{ toJson $container.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: plugins, mountPath: {{ quote $plugins }}}
      {{- end }}
      containers:
        - name: plugin
          {{- include "gpu-dra-driver.image" . | nindent 10 }}
          args:
            - node
            {{- include "gpu-dra-driver.nodeArguments" . | nindent 12 }}
            - {{ print "--registry-dir=" $registry | quote }}
            - --supervisor
            - {{ include "gpu-dra-driver.namespace" . | quote }}
            - {{ include "gpu-dra-driver.supervisorRevision" . | quote }}
            {{- if $hasProbes }}
            - --probe-port={{ int $container.healthcheckPort }}
            {{- end }}
            {{- if $settings.metrics.enabled }}
            {{- include "gpu-dra-driver.metricsArguments" $settings.metrics | nindent 12 }}
            {{- end }}
            {{- with .Values.nvidiaCDIHookPath }}
            - {{ print "--cdi-hook=" . | quote }}
            {{- end }}
            {{- if .Values.simulate.gpus }}
            - --mark=simulated
            {{- end }}
            {{- if eq (toString (.Values.featureGates | default dict).DynamicMIG) "true" }}
            - --switch-mig-mode
            {{- end }}
            {{- with .Values.schedulerVersion }}
            - {{ print "--scheduler-version=" . | quote }}
            {{- end }}
            {{- with .Values.consumableShares }}
            - {{ print "--consumable-shares=" . | quote }}
            {{- end }}
            {{- if and .Values.translate.enabled .Values.translate.memoryQuota }}
            - --memory-quota
            {{- end }}
            {{- if .Values.handover.onlyLabelled }}
            - --only-labelled
            {{- end }}
            {{- if .Values.startupTaint.remove }}
            - {{ print "--startup-taint=" .Values.startupTaint.key | quote }}
            {{- end }}
            {{- if not .Values.waitForFabric }}
            - --no-wait-for-fabric
            {{- end }}
            {{- if ge (int .Values.logVerbosity) 6 }}
            - --verbose
            {{- end }}
          env:
            {{- include "gpu-dra-driver.fieldVariables" (dict "NODE_NAME" "spec.nodeName" "POD_IP" "status.podIP" "POD_UID" "metadata.uid") | trim | nindent 12 }}
            {{- range $container.env }}
            - {{ toJson . }}
            {{- end }}
          securityContext: {{ mergeOverwrite (deepCopy $privileged) ($container.securityContext | default dict) | toJson }}
          resources: {{ toJson $container.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if or $hasProbes $settings.metrics.enabled }}
          ports:
          {{- end }}
            {{- if $settings.metrics.enabled }}
            - {name: metrics, containerPort: {{ include "gpu-dra-driver.metricsPort" $settings.metrics }}}
            {{- end }}
          {{- if $hasProbes }}
            - {name: probes, containerPort: {{ int $container.healthcheckPort }}}
          {{- include "gpu-dra-driver.probes" . | nindent 10 }}
          {{- end }}
          volumeMounts:
            # The driver root may be mounted on the host after this pod has started.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # Each share's ledger is mounted here, and the container runtime must see it.
            - {name: plugins, mountPath: {{ quote $plugins }}, mountPropagation: Bidirectional}
            - {name: registry, mountPath: {{ quote $registry }}}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: spares, mountPath: /var/run/gpu-dra-driver}
            # For the self-test after a reset, which loads libraries from it.
            - {name: tmp, mountPath: /tmp}
            # These two show whether another driver has the GPUs.
            - {name: device-plugins, mountPath: {{ printf "%s/device-plugins" (dir $plugins) | quote }}, readOnly: true}
            - {name: pod-resources, mountPath: {{ printf "%s/pod-resources" (dir $plugins) | quote }}, readOnly: true}
      volumes:
        - {name: host, hostPath: {path: /}}
        - {name: plugins, hostPath: {path: {{ quote $plugins }}, type: Directory}}
        - {name: registry, hostPath: {path: {{ quote $registry }}, type: Directory}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
        - {name: spares, hostPath: {path: /var/run/gpu-dra-driver, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
        # kubelet keeps this one here whatever its root directory is.
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: DirectoryOrCreate}}
        - {name: pod-resources, hostPath: {path: {{ printf "%s/pod-resources" (dir $plugins) | quote }}, type: Directory}}
