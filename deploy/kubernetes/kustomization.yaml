apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The ConfigMap isn't generated: its name would then change with its text, and
# every edit would replace the pods where a reload would do.
resources:
  - configmap.yaml
  - deployment.yaml
images:
  - name: heatsink
    newName: heatsink # where you pushed the image that deploy/Dockerfile builds
    newTag: dev
