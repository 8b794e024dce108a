# What gateway.yaml and fleet.yaml both need: the namespaces, the Services, and the policy that confines sandboxes.
# A NetworkPolicy does nothing unless the cluster's network plugin enforces it.
apiVersion: v1
kind: Namespace
metadata:
  name: hallpass
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Namespace
metadata:
  name: sandboxes
  # Among other things this forbids hostNetwork, to which no NetworkPolicy applies.
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Service
metadata: {name: proxy, namespace: hallpass}
spec:
  # Sandboxes have no DNS, so proxy URLs hold this address. Choose one from the cluster's service range, and repeat it
  # in `advertise`.
  clusterIP: 10.96.0.128
  selector: {entry: proxy}
  ports:
    - {name: proxy, port: 3128}
---
apiVersion: v1
kind: Service
metadata: {name: admin, namespace: hallpass}
spec:
  selector: {app: hallpass}
  ports:
    - {name: admin, port: 9465}
---
apiVersion: v1
kind: Service
metadata: {name: nodes, namespace: hallpass}
spec:
  clusterIP: None
  # A node that is not ready still has metrics.
  publishNotReadyAddresses: true
  selector: {app: hallpass}
  ports:
    - {name: metrics, port: 9464}
---
# Sandboxes reach the proxy's port and nothing else: not each other, and not the cluster's DNS, which forwards queries.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-hallpass, namespace: sandboxes}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: hallpass}}
          podSelector: {matchLabels: {entry: proxy}}
      ports: [{port: 3128}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: entry, namespace: hallpass}
spec:
  podSelector: {matchLabels: {entry: proxy}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: sandboxes}}
      ports: [{port: 3128}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: operators, namespace: hallpass}
spec:
  podSelector: {matchLabels: {app: hallpass}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: orchestrator}}
      ports: [{port: 9465}]
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
      ports: [{port: 9464}]
