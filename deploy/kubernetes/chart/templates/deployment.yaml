{{- $name := printf "%s-operator" .Release.Name }}
{{- $image := printf "%s:%v" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  # Clusters serve and heal without the operator, so one is enough.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: quorate-operator
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: quorate-operator
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
    spec:
      serviceAccountName: {{ $name | quote }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with index $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ $image | quote }}
          command: [quorate-operator]
          args:
            - {{ printf "--image=%s" $image | quote }}
            - --health-listen=:8081
            - --metrics-listen=:8080
            {{- with .Values.watchNamespace }}
            - {{ printf "--namespace=%s" . | quote }}
            {{- end }}
            {{- with .Values.clusterDomain }}
            - {{ printf "--cluster-domain=%s" . | quote }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
