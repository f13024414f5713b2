{{- $labels := include "carom.labels" (list . "edge") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-edge
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ .Values.edge.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-edge
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not .Values.edge.autoscaling.enabled }}
  replicas: {{ .Values.edge.replicas }}
  {{- end }}
  strategy: { rollingUpdate: { maxUnavailable: 0 } }
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "carom.pod" . | nindent 6 }}
      # The delay, the open connections, and the delivery of the last clicks.
      terminationGracePeriodSeconds: {{ add .Values.edge.drainDelaySeconds 40 }}
      containers:
        - name: edge
          {{- include "carom.container" . | nindent 10 }}
          args:
            - edge
            - --ephemeral
            - --control=http://{{ .Release.Name }}-control:8081
            - --ops-listen=0.0.0.0:8082
            - --threads={{ .Values.edge.threads }}
            - --drain-delay={{ .Values.edge.drainDelaySeconds }}s
          env:
            - name: CAROM_EDGE_TOKEN
              valueFrom: { secretKeyRef: { name: {{ .Values.secret | quote }}, key: CAROM_EDGE_TOKEN } }
            {{- include "carom.env" .Values.edge.env | nindent 12 }}
          ports:
            - { name: http, containerPort: 8080 }
            - { name: ops, containerPort: 8082 }
          livenessProbe: { httpGet: { path: /healthz, port: ops }, initialDelaySeconds: 10, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: ops }, periodSeconds: 2 }
          resources: {{ toJson .Values.edge.resources }}
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
{{- if .Values.edge.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ .Release.Name }}-edge
  labels: {{- $labels | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}-edge }
  minReplicas: {{ .Values.edge.replicas }}
  maxReplicas: {{ .Values.edge.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: {{ .Values.edge.autoscaling.cpuPercent }} } }
{{- end }}
