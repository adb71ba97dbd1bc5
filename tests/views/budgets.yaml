# For `promtool test rules`. Pool p spends 4 dollars an hour on each of two nodes, and one plugin restarts.
rule_files: [rules.yaml]
evaluation_interval: 1h
tests:
  - interval: 1h
    input_series:
      - {series: 'gpu_dra_pool_cost_dollars_total{pool="p", node="a"}', values: 0+4x2200}
      - {series: 'gpu_dra_pool_cost_dollars_total{pool="p", node="b"}', values: 0+4x10 4+4x2200}
      - {series: 'gpu_dra_pool_cost_dollars_total{pool="unlimited", node="a"}', values: 0+400x2200}
      # Each replica of the controller has the budget.
      - {series: 'gpu_dra_pool_budget_dollars{pool="p", period="day", pod="one"}', values: 150x2200}
      - {series: 'gpu_dra_pool_budget_dollars{pool="p", period="day", pod="two"}', values: 150x2200}
      - {series: 'gpu_dra_pool_budget_dollars{pool="p", period="month"}', values: 5000x2200}
      - {series: 'gpu_dra_pool_budget_dollars{pool="p", period="quarter"}', values: 16000x2200}
    alert_rule_test:
      - {alertname: GPUPoolOverDailyBudget, eval_time: 17h, exp_alerts: []}
      - alertname: GPUPoolOverDailyBudget
        eval_time: 25h
        exp_alerts:
          - exp_labels: {pool: p, severity: warning}
            exp_annotations:
              summary: GPUPool p cost 192 dollars in a day, which is over its budget.
              description: kubectl gpu cost -A shows who pays, and what is idle.
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 25d, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: 'count(ALERTS{alertname="GPUPoolOverMonthlyBudget"})', eval_time: 27d, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: count(ALERTS), eval_time: 82d, exp_samples: [{labels: "{}", value: 2}]}
      - {expr: 'count(ALERTS{alertname="GPUPoolOverQuarterlyBudget"})', eval_time: 85d, exp_samples: [{labels: "{}", value: 1}]}
  # Pool bare has no prices, and pool partly had a claim without one. Pool free has no budget.
  - interval: 1h
    input_series:
      - {series: 'gpu_dra_pool_budget_dollars{pool="bare", period="day"}', values: 10x3}
      - {series: 'gpu_dra_pool_budget_dollars{pool="partly", period="day"}', values: 10x3}
      - {series: 'gpu_dra_pool_budget_dollars{pool="priced", period="day"}', values: 10x3}
      - {series: 'gpu_dra_pool_gpu_seconds_total{pool="bare", node="a"}', values: 0x3}
      - {series: 'gpu_dra_pool_gpu_seconds_total{pool="free", node="a"}', values: 0x3}
      - {series: 'gpu_dra_pool_gpu_seconds_total{pool="partly", node="a"}', values: 0x3}
      - {series: 'gpu_dra_pool_gpu_seconds_total{pool="priced", node="a"}', values: 0x3}
      - {series: 'gpu_dra_pool_cost_dollars_total{pool="partly", node="a"}', values: 0x3}
      - {series: 'gpu_dra_pool_cost_dollars_total{pool="priced", node="a"}', values: 0x3}
      - {series: 'gpu_dra_claim_gpus{pool="partly", claim="c"}', values: 1x3}
      - {series: 'gpu_dra_claim_gpus{pool="priced", claim="c"}', values: 1x3}
      - {series: 'gpu_dra_claim_hourly_cost_dollars{pool="priced", claim="c"}', values: 1x3}
    promql_expr_test:
      - expr: 'count by (pool) (ALERTS{alertname="GPUPoolBudgetLacksPrices", alertstate="firing"})'
        eval_time: 2h
        exp_samples: [{labels: '{pool="bare"}', value: 1}, {labels: '{pool="partly"}', value: 1}]
