# Prometheus alert rules for Quorate. Scrape port 2381 of every machine, with one `job` for each cluster,
# and the gateways' --metrics-listen under any job. Each `runbook` names a section of docs/runbook.md.
groups:
  - name: quorate-cluster
    rules:
      - alert: QuorateNoQuorum
        expr: max by (job) (quorate_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No member of {{ $labels.job }} has a leader, so nothing is served."
          runbook: "docs/runbook.md#there-is-no-quorum"
      - alert: QuorateMemberMissing
        # A member that is stopped for a planned restart or defragmentation has an alert of its own.
        expr: sum by (job) (quorate_has_leader) + sum by (job) (quorate_out_for_turn) < max by (job) (quorate_size) and max by (job) (quorate_has_leader) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has fewer members in service than its size."
          runbook: "docs/runbook.md#a-member-is-missing"
      - alert: QuorateAgentDown
        # Only jobs that have had an agent count, so that other targets are left alone.
        expr: up == 0 and on (job) count by (job) (last_over_time(quorate_settled[1d]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot be scraped."
          runbook: "docs/runbook.md#a-member-is-missing"
      - alert: QuorateAllAgentsDown
        expr: count by (job) (last_over_time(quorate_settled[1d])) unless count by (job) (quorate_settled)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No agent of {{ $labels.job }} can be scraped."
          runbook: "docs/runbook.md#there-is-no-quorum"
      - alert: QuorateNotSettled
        expr: min by (job) (quorate_settled and quorate_is_leader == 1) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has been waiting for something for 30 minutes; `quorate status` says for what."
          runbook: "docs/runbook.md#start-here"
      - alert: QuorateLeftPaused
        expr: max by (job) (quorate_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is paused, so it neither heals nor defragments."
          runbook: "docs/runbook.md#the-cluster-is-paused"
      - alert: QuorateDNSWrong
        expr: max by (job) ((quorate_dns_failing + quorate_dns_wrong_records) and quorate_is_leader == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The DNS records of {{ $labels.job }} are wrong, or cannot be checked."
          runbook: "docs/runbook.md#dns-records-are-wrong"
      - alert: QuorateLeaderUnsteady
        expr: max by (job) (increase(etcd_server_leader_changes_seen_total[15m]) and on (job, instance) quorate_member) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has changed its leader more than 5 times in 15 minutes."
          runbook: "docs/runbook.md#requests-are-slow-or-the-leader-keeps-changing"

  - name: quorate-data
    rules:
      - alert: QuorateOutOfSpace
        expr: max by (job) (quorate_alarm_nospace) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} refuses writes: a database has reached its quota."
          runbook: "docs/runbook.md#database-space-exceeded"
      - alert: QuorateNearQuota
        # What is in use, since the agents give back the rest by themselves.
        expr: max by (job) (etcd_mvcc_db_total_size_in_use_in_bytes / etcd_server_quota_backend_bytes and on (job, instance) quorate_member) > 0.75
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The data of {{ $labels.job }} takes over 75% of its quota."
          runbook: "docs/runbook.md#database-space-exceeded"
      - alert: QuorateDataDiffers
        expr: max by (job) (quorate_alarm_corrupt) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} refuses writes: its members' data differ."
          runbook: "docs/runbook.md#corrupt-cluster"
      - alert: QuorateBackupStale
        expr: max by (job) (quorate_backup_stale) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has had no backup for two intervals."
          runbook: "docs/runbook.md#backups-are-stale-or-failing"
      - alert: QuorateBackupFailing
        expr: quorate_backup_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot use the backup store."
          runbook: "docs/runbook.md#backups-are-stale-or-failing"

  - name: quorate-machine
    rules:
      - alert: QuorateUpkeepStuck
        expr: quorate_defrag_due + quorate_out_for_turn > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has waited for its turn to defragment, or been on it, for an hour."
          runbook: "docs/runbook.md#the-database-file-does-not-shrink"
      - alert: QuorateEtcdRefused
        expr: quorate_etcd_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} will not start the etcd binary that it has."
          runbook: "docs/runbook.md#a-version-is-refused"
      - alert: QuorateEtcdKeepsExiting
        expr: increase(quorate_etcd_exits_total[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "etcd on {{ $labels.instance }} keeps exiting."
          runbook: "docs/runbook.md#etcd-keeps-exiting"
      - alert: QuorateDiskFailing
        expr: quorate_disk_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot write to its data directory."
          runbook: "docs/runbook.md#a-disk-is-full-or-failing"
      - alert: QuorateDiskSlow
        expr: histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket[5m])) > 0.1 and on (job, instance) quorate_member
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Log syncs on {{ $labels.instance }} take longer than a heartbeat."
          runbook: "docs/runbook.md#requests-are-slow-or-the-leader-keeps-changing"
      - alert: QuorateCertificateExpiring
        expr: quorate_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A certificate or CA on {{ $labels.instance }} expires within a week."
          runbook: "docs/runbook.md#a-certificate-is-about-to-expire"

  - name: quorate-gateway
    rules:
      - alert: QuorateGatewayRefusesClients
        expr: sum by (job, instance) (increase(quorate_gateway_refused_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The gateway on {{ $labels.instance }} is turning clients away."
          runbook: "docs/runbook.md#clients-cannot-connect-through-the-gateway"
      - alert: QuorateGatewaySeesTwoClusters
        expr: quorate_gateway_cluster_conflict == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The endpoints of the gateway on {{ $labels.instance }} belong to different clusters."
          runbook: "docs/runbook.md#clients-cannot-connect-through-the-gateway"
