#cloud-config
# User data for an auto-scaling group of your own, on an image that has the AWS CLI. Replace what is in capitals.
# It holds no key. Store the agents' certificates once:
#   quorate init --pki pki
#   tar -C pki -cz format ca.crt ca.key peer-ca.crt peer-ca.key >pki.tgz
#   aws secretsmanager create-secret --name quorate-pki --secret-binary fileb://pki.tgz
write_files:
  - path: /etc/quorate/config.yaml
    content: |
      domain: etcd.example.org
      size: auto
      peers: aws://
      dns: route53://ZONEID
      data-dir: /var/lib/quorate
      pki: /etc/quorate/pki
  - path: /usr/local/sbin/install-quorate
    permissions: "0700"
    content: |
      #!/bin/bash
      set -euo pipefail
      # A directory of yours with the binary and the files from deploy/systemd, and the SHA-256 of each.
      from=https://FILES.example.org/quorate
      cd "$(mktemp -d)"
      curl -fsSL --retry 10 --remote-name-all "$from"/{quorate,quorate.service,quorate.sysusers}
      sha256sum -c <<SUMS
      SHA256  quorate
      SHA256  quorate.service
      SHA256  quorate.sysusers
      SUMS
      install quorate /usr/bin/
      install -m 0644 quorate.service /etc/systemd/system/
      install -D -m 0644 quorate.sysusers /etc/sysusers.d/quorate.conf
      systemd-sysusers

      install -d -m 0700 /etc/quorate/pki
      aws secretsmanager get-secret-value --secret-id quorate-pki --query SecretBinary --output text |
        base64 -d | tar -C /etc/quorate/pki -xz
      chown -R quorate: /etc/quorate/pki
      systemctl enable --now --no-block quorate
runcmd:
  - [/usr/local/sbin/install-quorate]
