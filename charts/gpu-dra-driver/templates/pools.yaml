{{- /* The rules of the CRD that values.schema.json cannot state. */}}
{{- range $name, $spec := .Values.pools }}
{{- $share := dig "share" dict ($spec | default dict) }}
{{- $oversold := gt (int (dig "oversubscription" "memory" 100 $share)) 100 }}
{{- $consumable := toString ($share.consumableShares | default "unlimited") }}
{{- if and $oversold (or (has "Whole" ($spec.modes | default (list "Whole"))) (eq $consumable "memory")) }}
{{- fail (printf "pools.%s oversells memory, so it can promise no exclusive GPU; list its modes without Whole, and do not set consumableShares: memory" $name) }}
{{- end }}
{{- if and $share.maxTenants (gt (int $share.slots) (int $share.maxTenants)) }}
{{- fail (printf "pools.%s has more slots than maxTenants allows" $name) }}
{{- end }}
{{- if and $share.maxTenants (not (has $consumable (list "memory" "unlimited" (toString $share.maxTenants)))) }}
{{- fail (printf "pools.%s gives different numbers of tenants in consumableShares and maxTenants; remove one" $name) }}
{{- end }}
{{- range $field, $entries := dict "pricing" "prices" "idle" "idle rules" }}
{{- $levels := list }}
{{- range dig $field list ($spec | default dict) }}{{ $levels = append $levels (.qos | default "") }}{{ end }}
{{- if lt (len (uniq $levels)) (len $levels) }}
{{- fail (printf "pools.%s has two %s for one qos, or two with none; remove one" $name $entries) }}
{{- end }}
{{- end }}
{{- end -}}
# The controller makes a GPUPool of each entry. helm cannot make one in the same install as its CRD.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "pools") | nindent 2 }}
{{- $data := dict }}
{{- range $name, $spec := .Values.pools }}
{{- if kindIs "map" $spec }}{{ $_ := set $data $name (toJson $spec) }}{{ end }}
{{- end }}
{{- with $data }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
