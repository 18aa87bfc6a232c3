# `trt serve` as a KServe runtime, and a service that uses it. Build and push deploy/Containerfile,
# set the image and the storage, then `kubectl apply -f` this.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: trt
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - { name: onnx, version: "1" }
    - { name: tensorrt }
    - { name: triton, version: "2" }
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: your-registry/trt-serve
      args:
        - --model-repository=/mnt/models
        - --http-port=8080
        - --grpc-port=9000
        - --device=0
        # A client's load or unload would reach only one of the pods.
        - --model-control-mode=none
        # A rollout stops at a pod in which a model failed to load.
        - --strict-readiness=true
      ports:
        - { containerPort: 8080, protocol: TCP } # For gRPC: { name: h2c, containerPort: 9000 }
      # The server is live, but not ready, while it builds plans. It exits after a GPU fault.
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 2
      resources:
        requests: { cpu: "2", memory: 4Gi }
        limits: { cpu: "8", memory: 16Gi, nvidia.com/gpu: 1 }
      securityContext:
        allowPrivilegeEscalation: false
        runAsNonRoot: true
        capabilities: { drop: [ALL] }
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: yolo
spec:
  predictor:
    model:
      runtime: trt
      modelFormat: { name: onnx }
      protocolVersion: v2
      storageUri: s3://your-bucket/models # It holds yolo/1/model.onnx.
