# One service that watches cameras, with its events on a persistent volume. Create its Secret first:
#   kubectl create secret generic clpd-cameras --from-file=cameras.toml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: clpd-cameras
spec:
  serviceName: clpd-cameras
  replicas: 1 # a second replica would report every vehicle again
  selector:
    matchLabels: {app: clpd-cameras}
  template:
    metadata:
      labels: {app: clpd-cameras}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: clpd
          image: clpd-service:cpu # push the image to your registry, and name it here
          # The subdirectory belongs to the service's user, unlike the volume's root.
          args: [serve, --cameras, /config/cameras.toml, --data-directory, /data/clpd]
          ports: [{name: http, containerPort: 8000}]
          envFrom: [{secretRef: {name: clpd, optional: true}}]
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: data, mountPath: /data}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 1, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /health/live, port: http}, periodSeconds: 10}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes: [{name: config, secret: {secretName: clpd-cameras}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: clpd-cameras
spec:
  clusterIP: None
  selector: {app: clpd-cameras}
  ports: [{name: http, port: 8000, targetPort: http}]
