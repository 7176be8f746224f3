# For deploy/compose.yaml.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: warmpath
    static_configs:
      - targets: ["router:29000", "router-2:29000"]

  # Found by DNS, so that it is not a failing target while its profile is off.
  - job_name: warmpath-sglang
    dns_sd_configs:
      - {names: [sglang-router], type: A, port: 29000}
