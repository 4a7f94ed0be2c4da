# Runs a job every night against a server. It expects:
#   - a volume claim `evaluation` that holds job.toml and its models, and takes its outputs;
#   - kubectl create secret generic daskholdout-job --from-literal=token=TOKEN
#   - kubectl create configmap daskholdout-server --from-file=ca.crt=tls/server/tls.crt
# If a public authority signed the server's certificate, drop DASKHOLDOUT_CA_FILE and the volume `server`.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: daskholdout-job
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 3600
      backoffLimit: 3
      podFailurePolicy:
        rules:
          # A wrong job file, a spent budget and a failed gate would come out the same again.
          - action: FailJob
            onExitCodes:
              containerName: job
              operator: In
              values: [2, 3, 4]
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
          containers:
            - name: job
              image: daskholdout:0.1.0
              command: [daskholdout, run, /evaluation/job.toml]
              env:
                - name: DASKHOLDOUT_TOKEN
                  valueFrom:
                    secretKeyRef: {name: daskholdout-job, key: token}
                - name: DASKHOLDOUT_CA_FILE
                  value: /server/ca.crt
                - name: MPLCONFIGDIR
                  value: /tmp/matplotlib
              resources:
                requests: {cpu: 250m, memory: 512Mi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: evaluation, mountPath: /evaluation}
                - {name: server, mountPath: /server, readOnly: true}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: evaluation
              persistentVolumeClaim: {claimName: evaluation}
            - name: server
              configMap: {name: daskholdout-server}
            - name: scratch
              emptyDir: {}
