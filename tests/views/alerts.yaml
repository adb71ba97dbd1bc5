# For `promtool test rules`. Each alert has a series that must raise it and one that must not.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'gpu_dra_gpu_healthy{node="a", gpu="gpu-0"}', values: 1 0x90}
      - {series: 'gpu_dra_gpu_healthy{node="a", gpu="gpu-1"}', values: 1x58 0 1x30}
      - {series: 'up{job="gpu-dra-plugin", node="a"}', values: 0x90}
      # In an upgrade, a node has two plugins.
      - {series: 'up{job="gpu-dra-plugin", node="b", pod="old"}', values: 0x90}
      - {series: 'up{job="gpu-dra-plugin", node="b", pod="new"}', values: 1x90}
      - {series: 'gpu_dra_standing_by{node="a"}', values: 1x90}
      - {series: 'gpu_dra_standing_by{node="b"}', values: 0x50 1x40}
      - {series: 'nvidia_dra_node_prepare_errors_total{node="a"}', values: 0+1x90}
      - {series: 'nvidia_dra_node_prepare_errors_total{node="b"}', values: 0x57 1x33}
      - {series: 'nvidia_dra_node_unprepare_errors_total{node="a"}', values: 7x90}
      - {series: 'nvidia_dra_node_unprepare_errors_total{node="b"}', values: 0+1x90}
      - {series: 'gpu_dra_claim_memory_used_bytes{namespace="n", claim="full"}', values: 99x90}
      - {series: 'gpu_dra_claim_memory_limit_bytes{namespace="n", claim="full"}', values: 100x90}
      - {series: 'gpu_dra_claim_memory_used_bytes{namespace="n", claim="roomy"}', values: 90x90}
      - {series: 'gpu_dra_claim_memory_limit_bytes{namespace="n", claim="roomy"}', values: 100x90}
      - {series: 'gpu_dra_claim_memory_overrun_bytes{namespace="n", claim="over", node="a"}', values: 0x50 1e9x40}
      - {series: 'gpu_dra_claim_memory_overrun_bytes{namespace="n", claim="full", node="a"}', values: 0x90}
      - {series: 'gpu_dra_claim_memory_excess_bytes{namespace="n", claim="escapes"}', values: 3e9x90}
      - {series: 'gpu_dra_claim_memory_used_bytes{namespace="n", claim="escapes"}', values: 4e9x90}
      - {series: 'gpu_dra_claim_memory_excess_bytes{namespace="n", claim="large"}', values: 3e9x90}
      - {series: 'gpu_dra_claim_memory_used_bytes{namespace="n", claim="large"}', values: 4e10x90}
      - {series: 'gpu_dra_claim_memory_excess_bytes{namespace="n", claim="full"}', values: 90x90}
      - {series: 'gpu_dra_claim_memory_wait_seconds{namespace="n", claim="stuck", node="a"}', values: 0+60x90}
      - {series: 'gpu_dra_claim_memory_wait_seconds{namespace="n", claim="turns", node="a"}', values: 120x90}
      - {series: 'gpu_dra_pool_ready{pool="p"}', values: 0x90}
      - {series: 'gpu_dra_pool_ready{pool="q"}', values: 1x30 0x60}
      - {series: 'gpu_dra_pool_remediation_gpus{pool="p", state="under_repair"}', values: 1x10 0x80}
      - {series: 'gpu_dra_pool_remediation_gpus{pool="p", state="failing"}', values: 0x10 1x80}
      - {series: 'gpu_dra_pool_remediation_gpus{pool="q", state="under_repair"}', values: 1x30 0 1x59}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="GPUUnhealthy", node="a", gpu="gpu-0"}', value: 1}
          - {labels: '{alertname="GPUPluginDown", node="a"}', value: 1}
          - {labels: '{alertname="GPUPluginStandingBy", node="a"}', value: 1}
          - {labels: '{alertname="GPUPrepareFailing", node="a"}', value: 1}
          - {labels: '{alertname="GPUUnprepareFailing", node="b"}', value: 1}
          - {labels: '{alertname="GPUShareNearMemoryLimit", namespace="n", claim="full"}', value: 1}
          - {labels: '{alertname="GPUShareOverMemoryLimit", namespace="n", claim="over", node="a"}', value: 1}
          - {labels: '{alertname="GPUShareEscapesLimiter", namespace="n", claim="escapes"}', value: 1}
          - {labels: '{alertname="GPUShareWaitsForMemory", namespace="n", claim="stuck", node="a"}', value: 1}
          - {labels: '{alertname="GPUPoolNotReady", pool="p"}', value: 1}
          - {labels: '{alertname="GPURemediationNeedsHelp", pool="p"}', value: 1}
  - interval: 5m
    input_series:
      - {series: 'gpu_dra_claim_compute_booked_ratio{namespace="n", claim="idle"}', values: 1x80}
      - {series: 'gpu_dra_claim_compute_used_ratio{namespace="n", claim="idle"}', values: 0x80}
      - {series: 'gpu_dra_claim_compute_booked_ratio{namespace="n", claim="small"}', values: 0.1x80}
      - {series: 'gpu_dra_claim_compute_used_ratio{namespace="n", claim="small"}', values: 0x80}
      - {series: 'gpu_dra_claim_compute_booked_ratio{namespace="n", claim="under-mig"}', values: 1x80}
      - {series: 'gpu_dra_claim_idle_since_timestamp_seconds{namespace="n", claim="memory-only"}', values: -600x80}
      - {series: 'gpu_dra_claim_idle_since_timestamp_seconds{namespace="n", claim="small"}', values: 0+300x80}
      - {series: 'gpu_dra_claim_idle_since_timestamp_seconds{namespace="n", claim="suspended"}', values: -600x80}
      - {series: 'gpu_dra_claim_suspended_bytes{namespace="n", claim="suspended"}', values: 1e9x80}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 365m
        exp_samples:
          - {labels: '{alertname="GPUClaimIdle", namespace="n", claim="idle"}', value: 1}
          - {labels: '{alertname="GPUClaimIdle", namespace="n", claim="memory-only"}', value: 1}
