groups:
  - name: gpu-dra-driver
    rules:
      - alert: GPUUnhealthy
        expr: min by (node, gpu) (gpu_dra_gpu_healthy) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gpu }} on {{ $labels.node }} has a fault."
          description: kubectl gpu top node -d {{ $labels.node }} shows the fault, and who is on the GPU.
      - alert: GPUPluginDown
        expr: max by (node) (up{job="gpu-dra-plugin"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The GPU plugin on {{ $labels.node }} does not answer.
          description: No pod can get a GPU there. Run kubectl gpu doctor.
      - alert: GPUPluginStandingBy
        expr: min by (node) (gpu_dra_standing_by) == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The GPU plugin on {{ $labels.node }} offers nothing.
          description: Another driver has the node, or NVIDIA's is missing. Run kubectl gpu doctor.
      - alert: GPUPrepareFailing
        expr: sum by (node) (increase(nvidia_dra_node_prepare_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Claims keep failing to be prepared on {{ $labels.node }}.
          description: Run kubectl gpu why on the pods that wait there.
      - alert: GPUUnprepareFailing
        expr: sum by (node) (increase(nvidia_dra_node_unprepare_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods cannot give back their GPUs on {{ $labels.node }}.
          description: The plugin's log on that node says why.
      - alert: GPUShareNearMemoryLimit
        expr: max by (namespace, claim) (gpu_dra_claim_memory_used_bytes / gpu_dra_claim_memory_limit_bytes) > 0.98
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.claim }} is at its memory limit.
          description: Its next allocation may fail.
      - alert: GPUShareOverMemoryLimit
        expr: max by (namespace, claim, node) (gpu_dra_claim_memory_overrun_bytes) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.claim }} is {{ $value | humanize1024 }}B over its memory limit.
          description: Its neighbours may not get what they booked. kubectl gpu top node -d {{ $labels.node }} shows them.
      # Kernels' code and stacks take some hundreds of MiB, which no ledger has.
      - alert: GPUShareEscapesLimiter
        expr: >-
          max by (namespace, claim) (gpu_dra_claim_memory_excess_bytes > 2 * 1024^3
          and gpu_dra_claim_memory_excess_bytes > gpu_dra_claim_memory_used_bytes / 2)
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The limiter does not see most of the memory of claim {{ $labels.namespace }}/{{ $labels.claim }}.
          description: That memory counts against the share, but cannot be refused, so the claim can pass its limit.
      # A claim whose use is unknown has no series, and so never counts as idle.
      - alert: GPUClaimIdle
        expr: >-
          (
            (
              max by (namespace, claim) (gpu_dra_claim_compute_used_ratio) < 0.01
              and sum by (namespace, claim) (gpu_dra_claim_compute_booked_ratio) >= 0.5
            )
            or time() - max by (namespace, claim) (gpu_dra_claim_idle_since_timestamp_seconds) > 300
          )
          unless max by (namespace, claim) (gpu_dra_claim_suspended_bytes) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.claim }} has left its GPU idle for six hours.
          description: A smaller share may do. A pool's idle rules can suspend or evict it.
      - alert: GPUShareWaitsForMemory
        expr: max by (namespace, claim, node) (gpu_dra_claim_memory_wait_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.claim }} has waited for GPU memory for {{ $value | humanizeDuration }}.
          description: kubectl gpu why on its pod names the neighbours that cannot be suspended.
      - alert: GPURemediationNeedsHelp
        expr: max by (pool) (gpu_dra_pool_remediation_gpus) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: GPUPool {{ $labels.pool }} has had faulty GPUs for an hour, in spite of its remediation.
          description: kubectl gpu doctor says what each waits for.
      - alert: GPUPoolNotReady
        expr: max by (pool) (gpu_dra_pool_ready) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: GPUPool {{ $labels.pool }} does not offer what it lists.
          description: kubectl describe gpupool {{ $labels.pool }} says why.
  - name: gpu-dra-driver-budgets
    interval: 4m
    rules:
      - alert: GPUPoolBudgetLacksPrices
        expr: >-
          max by (pool) (last_over_time(gpu_dra_pool_budget_dollars[10m])) and on (pool) (
            (last_over_time(gpu_dra_pool_gpu_seconds_total[10m]) unless last_over_time(gpu_dra_pool_cost_dollars_total[10m]))
            or (last_over_time(gpu_dra_claim_gpus[1h]) unless last_over_time(gpu_dra_claim_hourly_cost_dollars[1h]))
          )
        labels: {severity: warning}
        annotations:
          summary: GPUPool {{ $labels.pool }} has a budget, but some of its GPUs or claims have no price, and go uncounted.
          description: Set its pricing for each QoS, and its tflops if its model's are unknown.
      - alert: GPUPoolOverDailyBudget
        expr: >-
          max by (pool) (gpu_dra_pool_spent_dollars{period="day"})
          > max by (pool) (gpu_dra_pool_budget_dollars{period="day"})
        labels: {severity: warning}
        annotations:
          summary: GPUPool {{ $labels.pool }} has cost {{ printf "%.0f" $value }} dollars today, which is over its budget.
          description: kubectl gpu cost --from DATE --by workload shows who pays.
      - alert: GPUPoolOverMonthlyBudget
        expr: >-
          max by (pool) (gpu_dra_pool_spent_dollars{period="month"})
          > max by (pool) (gpu_dra_pool_budget_dollars{period="month"})
        labels: {severity: warning}
        annotations:
          summary: GPUPool {{ $labels.pool }} has cost {{ printf "%.0f" $value }} dollars this month, which is over its budget.
          description: kubectl gpu cost --from DATE --by workload shows who pays.
      - alert: GPUPoolOverQuarterlyBudget
        expr: >-
          max by (pool) (gpu_dra_pool_spent_dollars{period="quarter"})
          > max by (pool) (gpu_dra_pool_budget_dollars{period="quarter"})
        labels: {severity: warning}
        annotations:
          summary: GPUPool {{ $labels.pool }} has cost {{ printf "%.0f" $value }} dollars this quarter, which is over its budget.
          description: kubectl gpu cost --from DATE --by workload shows who pays.
