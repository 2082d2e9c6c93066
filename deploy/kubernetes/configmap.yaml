apiVersion: v1
kind: ConfigMap
metadata:
  name: heatsink
data:
  heatsink.yaml: |
    # observe passes every command on, and reports what active would do.
    mode: observe
    # Only this pod can reach Redis through heatsink.
    # If your driver pipelines, prefer a Unix socket, which saves up to a fifth of heatsink's CPU:
    # set listen to unix:/run/heatsink/redis.sock, and give the application that path.
    # If the two run as different users, add socket_mode: 0660.
    listen: 127.0.0.1:6380
    # The kubelet and Prometheus come from outside the pod.
    admin: ":9380"
    redis:
      url: redis://redis:6379
    buffer:
      journal: /var/lib/heatsink
