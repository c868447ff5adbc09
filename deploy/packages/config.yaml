# The settings of quorate.service, the same on every machine. Each flag of `quorate agent` can be a key here.
# Other commands read this file too: quorate status --config /etc/quorate/config.yaml

data-dir: /var/lib/quorate
# A copy of the directory that `quorate init --pki DIR` made, owned by the user quorate.
pki: /etc/quorate/pki

# Give these your own values, and then run `systemctl enable --now quorate`.
#domain: etcd.example.org
#peers: [10.0.0.1, 10.0.0.2, 10.0.0.3]
#dns: rfc2136://10.0.0.53/example.org?key-file=/etc/quorate/tsig.key
