# One study on Kubernetes, for KubeRay 1.5.1 or newer. Set the image, the claim, the entrypoint and the replicas, then:
#
#   kubectl create secret generic hamo-s3 --from-env-file=FILE       # optional: AWS_* for --out s3://...
#   kubectl create secret generic hamo-wandb --from-env-file=FILE    # optional: WANDB_API_KEY
#   kubectl create secret generic hamo-roles --from-env-file=FILE    # optional: HAMO_*API_KEY for endpoints
#   kubectl apply -f cluster/kuberay.yaml
#   kubectl logs -f job/hamo
#
# To resume the study, delete the RayJob and apply this file again.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hamo
spec:
  entrypoint: hamo run orders --out /shared/runs # a shipped sweep, or a file under /shared
  submissionMode: K8sJobMode # submits when every worker is ready
  backoffLimit: 2 # a retry starts a new cluster and resumes the study
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    metadata:
      labels: {app: hamo}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: submitter
          image: &image registry.example.com/hamo:0.1.0 # built from cluster/Dockerfile
          securityContext: &unprivileged
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            limits: {cpu: "1", memory: 1Gi}
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay keeps a new token in a Secret, and gives it to the pods
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # the head runs only the driver
        num-gpus: "0"
        object-store-memory: "2147483648"
        disable-usage-stats: "true"
      template:
        metadata:
          labels: {app: hamo}
        spec:
          automountServiceAccountToken: false
          containers:
            - name: head
              image: *image
              securityContext: *unprivileged
              env: &environment
                - {name: HF_HOME, value: /shared/huggingface}
                - {name: HAMO_DATA, value: /shared/data}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              envFrom:
                - secretRef: {name: hamo-s3, optional: true}
                - secretRef: {name: hamo-wandb, optional: true}
                - secretRef: {name: hamo-roles, optional: true}
              resources:
                limits: {cpu: "4", memory: 24Gi} # the driver takes up to 16 GB
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - &shared
              name: shared
              persistentVolumeClaim: {claimName: hamo-shared} # ReadWriteMany, and writable by the image's user
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 4Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: &nodes 2 # hamo does not ask an autoscaler for nodes
        minReplicas: *nodes
        maxReplicas: *nodes
        rayStartParams:
          object-store-memory: "4294967296"
        template:
          metadata:
            labels: {app: hamo}
          spec:
            automountServiceAccountToken: false
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                securityContext: *unprivileged
                env: *environment
                envFrom:
                  - secretRef: {name: hamo-s3, optional: true}
                resources:
                  limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
                volumeMounts: *mounts
            volumes:
              - *shared
              - name: shared-memory # for Ray's object store, NCCL and vLLM
                emptyDir: {medium: Memory, sizeLimit: 64Gi}
---
# The dashboard must listen on the head's address for the submitter and the operator. This keeps other pods out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hamo
spec:
  podSelector:
    matchLabels: {app: hamo}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: hamo}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - {port: 8265, protocol: TCP}
