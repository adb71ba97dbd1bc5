{{- $namespace := include "gpu-dra-driver.namespace" . -}}
# Every node's plugin has the same account. Its token also names the node, and this holds it to that node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "plugin") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices], scope: Cluster}
      - {apiGroups: [gpu.dra-driver.dev], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [gpudevices], scope: Cluster}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [pods], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status], scope: Cluster}
  matchConditions:
    - name: is-the-plugin
      expression: {{ printf "request.userInfo.username == %q" (printf "system:serviceaccount:%s:%s" $namespace (include "gpu-dra-driver.account" (list . "plugin"))) | quote }}
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: driver
      expression: {{ .Values.driverName | quote | quote }}
    - name: it
      expression: "dyn(request.operation == 'DELETE' ? oldObject : object)"
    - name: kind
      expression: request.resource.resource
  validations:
    - expression: variables.node != ''
      message: the token must be that of a pod on a node
    - expression: >-
        variables.kind != 'resourceslices' ||
        (variables.it.spec.?nodeName.orValue('') == variables.node && variables.it.spec.driver == variables.driver)
      messageExpression: "'the plugin on ' + variables.node + ' may write only the slices of that node and driver'"
    # Another node's pool, or the name of its slice, would spoil that node's offers. A very long name is cut short.
    - expression: >-
        variables.kind != 'resourceslices' || request.operation != 'CREATE' || request.dryRun ||
        (size(variables.node) > 128
        ? [variables.it.spec.pool.name, variables.it.metadata.name].all(name, name.startsWith(variables.node.substring(0, 100)))
        : variables.it.spec.pool.name == variables.node + '/' + variables.driver &&
        variables.it.metadata.name.startsWith(variables.node + '-' + variables.driver + '-'))
      messageExpression: "'the plugin on ' + variables.node + ' must name its slices and pool after that node'"
    - expression: >-
        variables.kind != 'gpudevices' || [object, oldObject].all(it, it == null ||
        (it.status.nodeName == variables.node && it.status.driver == variables.driver &&
        (size(variables.node) > 128 ? it.metadata.name.startsWith(variables.node.substring(0, 100))
        : it.metadata.name == variables.node + '-' + it.status.name) && it.status.name.matches('^gpu-[0-9]+$')))
      messageExpression: "'the plugin on ' + variables.node + ' may write only the GPUDevices of that node'"
    # The right to a claim's status would otherwise let it allocate, reserve and free any device in the cluster.
    - expression: >-
        variables.kind != 'resourceclaims' ||
        [[object, oldObject].map(it, [dyn(it.?status.?allocation), dyn(it.?status.?reservedFor),
        dyn(it.?status.?devices.orValue([]).filter(entry, entry.driver != variables.driver ||
        !(entry.pool in [variables.node, variables.node + '/' + variables.driver] ||
        size(variables.node) > 128 && entry.pool.startsWith(variables.node.substring(0, 100)))))])]
        .all(both, both[0] == both[1])
      messageExpression: "'the plugin on ' + variables.node + ' may write only the status of devices of that node'"
    - expression: >-
        variables.kind != 'events' ||
        (variables.it.involvedObject.kind == 'Node' && variables.it.involvedObject.name == variables.node) ||
        (variables.it.involvedObject.kind == 'Pod' &&
        variables.it.?reason.orValue('') in ['GPUApplicationError', 'GPUMemoryOverrun', 'GPUShareTooSmall', 'GPUUnhealthy',
        'GPUSuspended', 'GPUWaitingForMemory', 'GPUResumeFailed'] &&
        variables.it.?source.?host.orValue('') == variables.node)
      messageExpression: "'the plugin on ' + variables.node + ' may write Events only about that node, and about faults and shares on it'"
    - expression: >-
        variables.kind != 'pods' || (variables.it.spec.?nodeName.orValue('') == variables.node &&
        variables.it.spec.serviceAccountName == {{ include "gpu-dra-driver.account" (list . "mps-supervisor") | quote }})
      messageExpression: "'the plugin on ' + variables.node + ' may change and delete only the MPS supervisor of that node'"
    - expression: >-
        variables.kind != 'pods' || object == null ||
        [[object, oldObject].map(it, [dyn(it.spec), dyn(it.metadata.transformMap(key, value, !(key in ['managedFields', 'labels']), value)),
        dyn(it.metadata.?labels.orValue({}).transformMap(key, value, key != 'controller-revision-hash', value))])]
        .all(both, both[0] == both[1])
      message: the plugin may change only the label controller-revision-hash of the MPS supervisor
    # That right also reaches a node's labels, by which pods are placed.
    - expression: >-
        variables.kind != 'nodes' || (variables.it.metadata.name == variables.node &&
        object.spec.?taints.orValue([]).all(taint, taint in oldObject.spec.?taints.orValue([])) &&
        [[object, oldObject].map(it, [dyn(it.metadata.transformMap(key, value, !(key in ['managedFields', 'labels']), value)),
        dyn(it.metadata.?labels.orValue({}).transformMap(key, value, key != 'gpu.dra-driver.dev/in-use', value)),
        dyn(it.spec.transformMap(key, value, key != 'taints', value)),
        dyn(it.spec.?taints.orValue([]).filter(taint, taint.key != {{ squote .Values.startupTaint.key }})),
        dyn(it.status.?conditions.orValue([]).filter(each, each.type != 'GPURebootRequired')),
        dyn(it.status.transformMap(key, value, key != 'conditions', key in ['capacity', 'allocatable']
        ? dyn(value.transformMap(name, amount, name != 'gpu.dra-driver.dev/memory-quota', amount)) : value))])]
        .all(both, both[0] == both[1]))
      messageExpression: "'the plugin on ' + variables.node + ' may change only its own resource, label, condition and taint on that node'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "plugin") | nindent 2 }}
spec:
  policyName: {{ printf "%s-plugin" (include "gpu-dra-driver.fullname" .) | quote }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "controller") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations], scope: Cluster}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [resourceclaimtemplates], scope: Namespaced}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [resourceslices], scope: Cluster}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status], scope: Namespaced}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims, resourceclaims/status], scope: Namespaced}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [deviceclasses], scope: Cluster}
      - {apiGroups: [gpu.dra-driver.dev], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [gpupools], scope: Cluster}
      - {apiGroups: [gpu.dra-driver.dev], apiVersions: ["*"], operations: [UPDATE], resources: [gpudevices], scope: Cluster}
  matchConditions:
    - name: is-the-controller
      expression: {{ printf "request.userInfo.username == %q" (printf "system:serviceaccount:%s:%s" $namespace (include "gpu-dra-driver.account" (list . "controller"))) | quote }}
  variables:
    - name: driver
      expression: {{ .Values.driverName | quote | quote }}
    - name: kind
      expression: request.resource.resource
    - name: gates
      expression: "['gpu.dra-driver.dev/steering', 'gpu.dra-driver.dev/admission']"
    # Any change to a DeviceClass has the scheduler try the waiting pods again.
    - name: requeues
      expression: >-
        variables.kind == 'deviceclasses' && request.operation == 'UPDATE' &&
        [[object, oldObject].map(it, [dyn(it.spec), dyn(it.metadata.?labels), dyn(it.metadata.?ownerReferences), dyn(it.metadata.?finalizers),
        dyn(it.metadata.?annotations.orValue({}).transformMap(key, value, key != 'gpu.dra-driver.dev/requeued-at', value))])]
        .all(both, both[0] == both[1])
  validations:
    - expression: >-
        !(variables.kind in ['deviceclasses', 'gpupools']) || variables.requeues || [object, oldObject].all(it, it == null ||
        it.metadata.?labels[?'gpu.dra-driver.dev/kept-for'].orValue('') == variables.driver)
      message: the controller may change only the pools and classes that it made
    - expression: >-
        variables.kind != 'deviceclasses' || object == null || variables.requeues ||
        (object.metadata.name.endsWith('.pool.' + variables.driver) && !has(object.spec.extendedResourceName))
      message: the controller may make only the classes of pools
    # Or the controller could have the API server send it any object, Secrets included.
    - expression: >-
        !variables.kind.endsWith('webhookconfigurations') ||
        [[object, oldObject].map(it, it.webhooks.map(w, [dyn(w.rules), dyn(w.failurePolicy), dyn(w.clientConfig.?service),
        dyn(w.?namespaceSelector), dyn(w.?objectSelector), dyn(w.?matchConditions)]))].all(both, both[0] == both[1])
      message: the controller may not change what its webhook is sent, where, or whether it fails open
    - expression: >-
        variables.kind != 'gpudevices' ||
        [[object, oldObject].map(it, [dyn(dyn(it).status), dyn(dyn(it).?spec.?cordons[?'Administrator']),
        dyn(it.metadata.?ownerReferences), dyn(it.metadata.?finalizers)])].all(both, both[0] == both[1])
      message: the controller may change neither a GPUDevice's status nor an administrator's cordon
    - expression: variables.kind != 'resourceslices' || request.dryRun
      message: the controller may only try making a ResourceSlice, to find the cluster's gates
    # Kubernetes would fill a Secret of another type with the token of any account in the namespace.
    - expression: variables.kind != 'secrets' || object.type == 'Opaque'
      message: the controller may make only an Opaque Secret
    - expression: >-
        variables.kind != 'resourceclaimtemplates' || object != null ||
        (oldObject.metadata.name.startsWith('translated-gpu-') && 'gpu.dra-driver.dev/translated' in oldObject.metadata.?labels.orValue({}))
      message: the controller may delete only the templates of translated pods
    - expression: >-
        variables.kind != 'resourceclaimtemplates' || object == null || request.dryRun ||
        (namespaceObject.metadata.?labels[?'gpu.dra-driver.dev/translate'].orValue('') == 'true' &&
        object.metadata.name.startsWith('translated-gpu-') && object.spec.spec.devices.requests.all(each,
        (has(each.exactly) ? [each.exactly] : each.firstAvailable).all(way, !way.?adminAccess.orValue(false) &&
        (way.deviceClassName in ['gpu.nvidia.com', 'share.gpu.nvidia.com', 'mig.nvidia.com'] ||
        way.deviceClassName.endsWith('.pool.' + variables.driver)))))
      message: the controller may make only the templates of translated pods, for the driver's classes
    - expression: variables.kind != 'events' || object.involvedObject.kind == 'Pod'
      message: the controller may write Events only about pods
    # The right to patch a pod would otherwise let it swap any pod's image. Labels and annotations that another webhook
    # puts on every update cannot be told from its own, so they are not checked; the pod has not started anywhere.
    # The API server itself lets only a gated pod's node affinity change, and lets it only become narrower.
    - expression: >-
        variables.kind != 'pods' || (!has(oldObject.spec.nodeName) &&
        [[object, oldObject].map(it, [dyn(it.metadata.?ownerReferences), dyn(it.metadata.?finalizers),
        dyn(it.spec.transformMap(key, value, !(key in ['schedulingGates', 'affinity']), value)),
        dyn(it.spec.?schedulingGates.orValue([]).filter(gate, !(gate.name in variables.gates)))])]
        .all(both, both[0] == both[1]) &&
        (object.spec == oldObject.spec || oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name in variables.gates)))
      message: the controller may only take its own gates off a pod that has no node, and choose among that pod's nodes
    - expression: >-
        variables.kind != 'pods' || request.?subResource.orValue('') != 'status' ||
        (oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpu.dra-driver.dev/admission') &&
        [[object, oldObject].map(it, [dyn(it.status.transformMap(key, value, key != 'conditions', value)),
        dyn(it.status.?conditions.orValue([]).filter(each, each.type != 'PodScheduled' || each.status != 'False'))])]
        .all(both, both[0] == both[1]))
      message: the controller may only say why a pod that has its admission gate is not scheduled
    - expression: >-
        variables.kind != 'resourceclaims' ||
        [[object, oldObject].map(it, [dyn(it.metadata.?ownerReferences), dyn(it.metadata.?annotations),
        dyn(it.metadata.?finalizers.orValue([]).filter(name, name != 'resource.kubernetes.io/delete-protection')),
        dyn(it.metadata.?labels.orValue({}).transformMap(key, value, key != 'quota.gpu.dra-driver.dev/counted', value))])]
        .all(both, both[0] == both[1]) &&
        size(object.metadata.?finalizers.orValue([])) >= size(oldObject.metadata.?finalizers.orValue([]))
      message: the controller may only label a claim as counted, and protect it from deletion
    - expression: >-
        variables.kind != 'resourceclaims' || request.?subResource.orValue('') != 'status' ||
        (!oldObject.?status.?allocation.hasValue() && object.?status.?allocation.?devices.?results.orValue([])
        .all(result, result.driver == variables.driver && !result.?adminAccess.orValue(false)))
      message: the controller may only allocate a claim that has no devices, and only from the driver's own
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "controller") | nindent 2 }}
spec:
  policyName: {{ printf "%s-controller" (include "gpu-dra-driver.fullname" .) | quote }}
  validationActions: [Deny]
