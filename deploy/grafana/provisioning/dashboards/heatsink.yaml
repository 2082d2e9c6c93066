apiVersion: 1
providers:
  - name: heatsink
    type: file
    options:
      path: /var/lib/grafana/dashboards # where heatsink.json goes
