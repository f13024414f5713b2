{{/* Takes a list of the root and a component's name. */}}
{{- define "carom.labels" -}}
app.kubernetes.io/name: carom
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "carom.pod" -}}
# Kubernetes would otherwise set variables like CAROM_CONTROL_PORT.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: { runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch }
{{- end }}

{{- define "carom.container" -}}
image: {{ required "image: name the image that you have built from the Dockerfile" .Values.image | quote }}
securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
volumeMounts:
  - { name: data, mountPath: /data }
  - { name: tmp, mountPath: /tmp }
{{- end }}

{{- define "carom.env" -}}
{{- range $name, $value := . }}
- { name: {{ $name | quote }}, value: {{ $value | toString | quote }} }
{{- end }}
{{- end }}
