name: m1
data-dir: /var/lib/etcd
listen-peer-urls: https://0.0.0.0:2380
initial-advertise-peer-urls: https://192.0.2.1:2380
initial-cluster: m1=https://192.0.2.1:2380,m2=https://192.0.2.2:2380
peer-transport-security:
  auto-tls: true
