# promtool test rules alerts_test.yaml. Each case lists every alert that fires, so one too many fails too.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a member in long maintenance, and a target that is not Quorate's, page nobody
    interval: 1m
    input_series:
      - {series: 'quorate_has_leader{job="a",instance="0"}', values: 1x30}
      - {series: 'quorate_has_leader{job="a",instance="1"}', values: 1x30}
      - {series: 'quorate_has_leader{job="a",instance="2"}', values: 0x30}
      - {series: 'quorate_out_for_turn{job="a",instance="2"}', values: 1x30}
      - {series: 'quorate_defrag_due{job="a",instance="2"}', values: 0x30}
      - {series: 'quorate_size{job="a",instance="0"}', values: 3x30}
      - {series: 'quorate_settled{job="a",instance="1"}', values: 1x30}
      - {series: 'quorate_dns_failing{job="a",instance="1"}', values: 1x30}
      - {series: 'quorate_dns_wrong_records{job="a",instance="1"}', values: 0x30}
      - {series: 'quorate_is_leader{job="a",instance="1"}', values: 0x30}
      - {series: 'quorate_certificate_expiry_timestamp_seconds{job="a",instance="0"}', values: 2592000x30}
      - {series: 'up{job="other",instance="x"}', values: 0x30}
      - {series: 'etcd_server_leader_changes_seen_total{job="other",instance="y"}', values: 0+1x30}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, job) (ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: []}

  - name: members and quorum
    interval: 1m
    input_series:
      - {series: 'quorate_has_leader{job="short",instance="0"}', values: 1x40}
      - {series: 'quorate_has_leader{job="short",instance="1"}', values: 1x40}
      - {series: 'quorate_out_for_turn{job="short",instance="0"}', values: 0x40}
      - {series: 'quorate_size{job="short",instance="0"}', values: 3x40}
      - {series: 'quorate_is_leader{job="short",instance="0"}', values: 1x40}
      - {series: 'quorate_settled{job="short",instance="0"}', values: 0x40}
      - {series: 'up{job="short",instance="2"}', values: 0x40}
      - {series: 'quorate_has_leader{job="lost",instance="0"}', values: 0x40}
      - {series: 'quorate_out_for_turn{job="lost",instance="0"}', values: 0x40}
      - {series: 'quorate_size{job="lost",instance="0"}', values: 3x40}
      - {series: 'quorate_settled{job="gone",instance="0"}', values: 1x10 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="QuorateNoQuorum",job="lost"}', value: 1}
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="QuorateNoQuorum",job="lost"}', value: 1}
          - {labels: '{alertname="QuorateMemberMissing",job="short"}', value: 1}
          - {labels: '{alertname="QuorateAgentDown",job="short"}', value: 1}
          - {labels: '{alertname="QuorateNotSettled",job="short"}', value: 1}
          - {labels: '{alertname="QuorateAllAgentsDown",job="gone"}', value: 1}
    alert_rule_test:
      - alertname: QuorateNoQuorum
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: lost, severity: critical}
            exp_annotations: {summary: "No member of lost has a leader, so nothing is served.", runbook: "docs/runbook.md#there-is-no-quorum"}

  - name: every other fault, left for hours
    interval: 1m
    input_series:
      - {series: 'quorate_member{job="a",instance="0"}', values: 1x250}
      - {series: 'quorate_is_leader{job="a",instance="0"}', values: 1x250}
      - {series: 'quorate_paused{job="a",instance="0"}', values: 1x250}
      - {series: 'quorate_dns_failing{job="a",instance="0"}', values: 0x250}
      - {series: 'quorate_dns_wrong_records{job="a",instance="0"}', values: 2x250}
      - {series: 'etcd_server_leader_changes_seen_total{job="a",instance="0"}', values: 0+1x250}
      - {series: 'quorate_alarm_nospace{job="a",instance="0"}', values: 1x250}
      - {series: 'quorate_alarm_corrupt{job="a",instance="0"}', values: 1x250}
      - {series: 'etcd_mvcc_db_total_size_in_use_in_bytes{job="a",instance="0"}', values: 80x250}
      - {series: 'etcd_server_quota_backend_bytes{job="a",instance="0"}', values: 100x250}
      - {series: 'quorate_backup_stale{job="a",instance="0"}', values: 1x250}
      - {series: 'quorate_backup_failing{job="a",instance="0"}', values: 1x250}
      - {series: 'quorate_defrag_due{job="a",instance="0"}', values: 1x250}
      - {series: 'quorate_out_for_turn{job="a",instance="0"}', values: 0x250}
      - {series: 'quorate_etcd_refused{job="a",instance="0"}', values: 1x250}
      - {series: 'quorate_etcd_exits_total{job="a",instance="0"}', values: 0+1x250}
      - {series: 'quorate_disk_failing{job="a",instance="0"}', values: 1x250}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="a",instance="0",le="0.064"}', values: 0+90x250}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="a",instance="0",le="0.256"}', values: 0+100x250}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="a",instance="0",le="+Inf"}', values: 0+100x250}
      - {series: 'quorate_certificate_expiry_timestamp_seconds{job="a",instance="0"}', values: 259200x250}
      - {series: 'quorate_gateway_refused_total{job="g",instance="0",reason="no_member"}', values: 0+1x250}
      - {series: 'quorate_gateway_cluster_conflict{job="g",instance="0"}', values: 1x250}
    promql_expr_test:
      - expr: *firing
        eval_time: 245m
        exp_samples:
          - {labels: '{alertname="QuorateLeftPaused",job="a"}', value: 1}
          - {labels: '{alertname="QuorateDNSWrong",job="a"}', value: 1}
          - {labels: '{alertname="QuorateLeaderUnsteady",job="a"}', value: 1}
          - {labels: '{alertname="QuorateOutOfSpace",job="a"}', value: 1}
          - {labels: '{alertname="QuorateNearQuota",job="a"}', value: 1}
          - {labels: '{alertname="QuorateDataDiffers",job="a"}', value: 1}
          - {labels: '{alertname="QuorateBackupStale",job="a"}', value: 1}
          - {labels: '{alertname="QuorateBackupFailing",job="a"}', value: 1}
          - {labels: '{alertname="QuorateUpkeepStuck",job="a"}', value: 1}
          - {labels: '{alertname="QuorateEtcdRefused",job="a"}', value: 1}
          - {labels: '{alertname="QuorateEtcdKeepsExiting",job="a"}', value: 1}
          - {labels: '{alertname="QuorateDiskFailing",job="a"}', value: 1}
          - {labels: '{alertname="QuorateDiskSlow",job="a"}', value: 1}
          - {labels: '{alertname="QuorateCertificateExpiring",job="a"}', value: 1}
          - {labels: '{alertname="QuorateGatewayRefusesClients",job="g"}', value: 1}
          - {labels: '{alertname="QuorateGatewaySeesTwoClusters",job="g"}', value: 1}
