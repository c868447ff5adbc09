apiVersion: v1
kind: Pod
spec:
  containers:
  - name: etcd
    image: registry.example/etcd:3.6.4-0
    env:
    - name: ETCD_DATA_DIR
      value: /var/lib/etcd
    command:
    - etcd
    - --name=m1
    - --listen-peer-urls=https://0.0.0.0:2380
    - --initial-advertise-peer-urls=https://192.0.2.1:2380
    - --peer-auto-tls=true
    - --initial-cluster=m1=https://192.0.2.1:2380,m2=https://192.0.2.2:2380
    volumeMounts:
    - {name: data, mountPath: /var/lib/etcd}
  volumes:
  - name: data
    hostPath: {path: /mnt/etcd}
