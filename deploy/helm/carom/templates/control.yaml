{{- if and (gt (int .Values.control.replicas) 1) (not .Values.control.sharedStore) }}
{{- fail "control.replicas: several control planes need CAROM_STORE in the Secret, and control.sharedStore" }}
{{- end }}
{{- $labels := include "carom.labels" (list . "control") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-control
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  # An edge must fetch a snapshot from the control plane that has offered it.
  sessionAffinity: ClientIP
  ports:
    - { name: api, port: 8081, targetPort: api }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-control
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}-control
  replicas: {{ .Values.control.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "carom.pod" . | nindent 6 }}
      containers:
        - name: control
          {{- include "carom.container" . | nindent 10 }}
          args: [control]
          envFrom:
            - secretRef: { name: {{ .Values.secret | quote }} }
          env:
            - { name: CAROM_BASE_URL, value: {{ required "baseUrl: say what short links begin with" .Values.baseUrl | quote }} }
            {{- include "carom.env" .Values.control.env | nindent 12 }}
          ports:
            - { name: api, containerPort: 8081 }
          # A migration of the store may take long.
          startupProbe: { httpGet: { path: /healthz, port: api }, periodSeconds: 2, failureThreshold: 1800 }
          livenessProbe: { httpGet: { path: /healthz, port: api }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: api }, timeoutSeconds: 5 }
          resources: {{ toJson .Values.control.resources }}
      volumes:
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: {{ .Values.control.storage | quote }} } }
