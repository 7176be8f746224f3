apiVersion: 1
providers:
  - name: warmpath
    type: file
    options: {path: /etc/grafana/dashboards}
