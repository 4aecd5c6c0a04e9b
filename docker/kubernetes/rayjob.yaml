# A KubeRay job that redacts one list of objects, and then deletes its cluster. See docs/archives.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: clpd-ray
data:
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: "" # a head otherwise reports that reporting is off
  HOME: /data
---
# Without this file in its home directory, a head asks the metadata endpoints for its cloud provider.
apiVersion: v1
kind: ConfigMap
metadata:
  name: clpd-ray-home
data:
  ray_bootstrap_config.yaml: "{}"
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: clpd-part-000
spec:
  entrypoint: >-
    clpd redact --ray auto --keep-metadata --files-from s3://archive/lists/part-000
    --out s3://published/part-000 --output s3://archive/results/part-000.parquet
  backoffLimit: 2 # a retry resumes the job, and tries its failed files again
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0" # that of the image
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # the head's cores are for the driver
      template:
        spec:
          containers:
            - name: head
              image: &image clpd-service:kuberay # push the image to your registry, and name it here
              envFrom: &environment
                - configMapRef: {name: clpd-ray}
                - secretRef: {name: clpd-s3, optional: true} # AWS_ACCESS_KEY_ID and so on
              resources:
                limits: {cpu: "4", memory: 8Gi, ephemeral-storage: 20Gi}
              volumeMounts:
                - name: home
                  mountPath: /data/ray_bootstrap_config.yaml
                  subPath: ray_bootstrap_config.yaml
          volumes:
            - {name: home, configMap: {name: clpd-ray-home}}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 8
        minReplicas: 8
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *environment
                resources:
                  limits: {cpu: "16", memory: 32Gi}
