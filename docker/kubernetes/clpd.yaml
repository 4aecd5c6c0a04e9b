# Stateless replicas that serve images. cameras.yaml has a service that stores events.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clpd
spec:
  selector:
    matchLabels: {app: clpd}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: clpd}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # Service links would set CLPD_PORT to tcp://..., which is also a setting's name.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: clpd}
      containers:
        - name: clpd
          image: clpd-service:cpu # push the image to your registry, and name it here
          ports: [{name: http, containerPort: 8000}]
          envFrom: [{secretRef: {name: clpd, optional: true}}]
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 1, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /health/live, port: http}, periodSeconds: 10}
          lifecycle:
            # Keeps serving until every node has stopped routing here.
            preStop: {exec: {command: [sleep, "5"]}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: clpd
spec:
  selector: {app: clpd}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: clpd
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: clpd}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: clpd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: clpd}
