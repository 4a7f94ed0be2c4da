# These need a network plugin that enforces policies. Dask's TLS holds without one.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-by-default
  namespace: daskholdout
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: anyone-to-coordinator
  namespace: daskholdout
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: daskholdout-coordinator}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8750}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: within-dask
  namespace: daskholdout
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dask}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: dask}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-scheduler
  namespace: daskholdout
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dask, dask.org/component: scheduler}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: daskholdout-coordinator}
      ports: [{port: 8786}]
    # The operator retires workers through this port, which has no password. Name its own namespace here.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
      ports: [{port: 8787}]
