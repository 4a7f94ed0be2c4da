# Needs the Dask operator.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dask
  namespace: daskholdout
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: daskholdout:0.1.0
          args: [dask, scheduler, --protocol=tls, --host=0.0.0.0, --port=8786, --no-dashboard, "--dashboard-address=0.0.0.0:8787"]
          env:
            - {name: DASK_CONFIG, value: /etc/daskholdout/dask.yaml}
            # The operator drains workers through the API, which Dask leaves off. Its fallback cannot use TLS.
            - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
              value: "['distributed.http.health', 'distributed.http.scheduler.api', 'distributed.http.scheduler.prometheus']"
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {path: /health, port: http-dashboard}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: dask-tls, mountPath: /tls/dask, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: dask-tls, secret: {secretName: dask-tls}}
        - {name: scratch, emptyDir: {}}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: dask, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        # The operator calls this port before it removes workers.
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: daskholdout:0.1.0
          args: [dask, worker, "--name=$(DASK_WORKER_NAME)", --nthreads=4, --memory-limit=8GiB, --no-dashboard]
          env:
            - {name: DASK_CONFIG, value: /etc/daskholdout/dask.yaml}
            # In place of the operator's own, which is without TLS.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://dask-scheduler:8786"}
          envFrom:
            - secretRef: {name: storage}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: dask-tls, mountPath: /tls/dask, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: dask-tls, secret: {secretName: dask-tls}}
        - {name: scratch, emptyDir: {}}
