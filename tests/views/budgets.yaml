# For `promtool test rules`. Pool p spends 8 dollars an hour.
rule_files: [rules.yaml]
evaluation_interval: 1h
tests:
  - interval: 1h
    input_series:
      # Each replica of the controller has both figures, and one is a little behind.
      - {series: 'gpu_dra_pool_spent_dollars{pool="p", period="day", pod="one"}', values: 0+8x23 0+8x23}
      - {series: 'gpu_dra_pool_spent_dollars{pool="p", period="day", pod="two"}', values: 0+7x23 0+7x23}
      - {series: 'gpu_dra_pool_spent_dollars{pool="p", period="month"}', values: 0+8x47}
      - {series: 'gpu_dra_pool_spent_dollars{pool="p", period="quarter"}', values: 1000+8x47}
      - {series: 'gpu_dra_pool_spent_dollars{pool="unlimited", period="day"}', values: 0+400x47}
      - {series: 'gpu_dra_pool_budget_dollars{pool="p", period="day", pod="one"}', values: 150x47}
      - {series: 'gpu_dra_pool_budget_dollars{pool="p", period="day", pod="two"}', values: 150x47}
      - {series: 'gpu_dra_pool_budget_dollars{pool="p", period="month"}', values: 220x47}
      - {series: 'gpu_dra_pool_budget_dollars{pool="p", period="quarter"}', values: 1260x47}
    alert_rule_test:
      - {alertname: GPUPoolOverDailyBudget, eval_time: 18h, exp_alerts: []}
      - alertname: GPUPoolOverDailyBudget
        eval_time: 20h
        exp_alerts:
          - exp_labels: {pool: p, severity: warning}
            exp_annotations:
              summary: GPUPool p has cost 160 dollars today, which is over its budget.
              description: kubectl gpu cost --from DATE --by workload shows who pays.
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 26h, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="GPUPoolOverMonthlyBudget"})', eval_time: 30h, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: count(ALERTS), eval_time: 30h, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: 'count(ALERTS{alertname="GPUPoolOverQuarterlyBudget"})', eval_time: 34h, exp_samples: [{labels: "{}", value: 1}]}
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
