# A Ray cluster that grows from no worker to 32: see docs/cluster.md. It needs KubeRay 1.4 or later.
# Build the Dockerfile, push the image, and put its name below. Then submit from the head:
#
#   kubectl create secret generic npu-farm --from-literal token=$(openssl rand -hex 32)
#   kubectl apply --filename kuberay.yaml
#   HEAD=$(kubectl get pod --selector ray.io/cluster=npu-farm,ray.io/node-type=head \
#     --output 'jsonpath={.items[0].metadata.name}')
#   kubectl cp job.yaml $HEAD:/results/job.yaml --container head
#   kubectl exec $HEAD --container head -- farm submit /results/job.yaml --address auto --detach
#   kubectl exec $HEAD --container head -- farm runs
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: npu-farm-results}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: npu-farm}
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120
    env: &token
      - {name: RAY_AUTH_MODE, value: token}
      - name: RAY_AUTH_TOKEN
        valueFrom: {secretKeyRef: {name: npu-farm, key: token}}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", include-dashboard: "false"}  # the driver has the head to itself
    template:
      spec:
        securityContext: {fsGroup: 1000}
        volumes:
          - name: results
            persistentVolumeClaim: {claimName: npu-farm-results}
        containers:
          - name: head
            image: &image npu-farm  # the name that you pushed the image under
            env: *token
            resources: {limits: {cpu: 2, memory: 4Gi}}
            volumeMounts: [{name: results, mountPath: /results}]
            # KubeRay's own probes ask the dashboard's agent, which this image leaves out.
            readinessProbe: &probe
              exec: {command: [test, -S, /tmp/ray/session_latest/sockets/raylet]}
              initialDelaySeconds: 30
            livenessProbe: *probe
  workerGroupSpecs:
    - groupName: simulators
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {object-store-memory: "104857600"}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              env: *token
              resources: {limits: {cpu: 4, memory: 8Gi}}
              readinessProbe: *probe
              livenessProbe: *probe
