{{- /* Values of NVIDIA's chart that it would be wrong to pass over. */}}
{{- $values := .Values.AsMap }}
{{- if regexMatch "(^|/)(dra-driver-nvidia-gpu|k8s-dra-driver(-gpu)?)$" .Values.image.repository }}
{{- fail (printf "image.repository is %s, which is NVIDIA's driver; build this project's Dockerfile and name that image" .Values.image.repository) }}
{{- end }}
{{- if not (dig "resources" "gpus" "enabled" true $values) }}
{{- fail "resources.gpus.enabled is false, but GPUs are all that this chart serves; those values are for NVIDIA's ComputeDomain driver" }}
{{- end }}
{{- if eq (toString (.Values.featureGates | default dict).PassthroughSupport) "true" }}
{{- fail "featureGates.PassthroughSupport is on, but VFIO passthrough is not supported; remove the value, and keep NVIDIA's driver on those nodes" }}
{{- end }}
{{- if and .Values.controller.metrics.enabled (has (include "gpu-dra-driver.metricsPort" .Values.controller.metrics) (list "8081" "10250")) }}
{{- fail "controller.metrics.httpEndpoint has the port of the controller's probes or webhook; choose another than 8081 and 10250" }}
{{- end }}
