# What every-setting-1.jwr holds. Release 9f08be0 wrote both files, with no setting at its default.
cluster: north
detectors:
  gpu_throttling: {disabled: true, min_drop: 0.1002, hot_celsius: 82.33, sustain: 33s}
  gpu_fault: {disabled: true, ignore_xids: [48, 79], nvlink_errors_per_second: 1.008, expect: [{nodes: gpu*, gpus: 8}]}
  retransmit_spike: {disabled: true, factor: 5.05, min_ratio: 0.002024, max_ratio: 0.1014, min_per_second: 5.08, sustain: 39s}
  link_degraded: {disabled: true, errors_per_second: 0.51, expect: [{nodes: ib*, ports: 4, rate_gbps: 400}]}
  fabric_congestion: {disabled: true, min_share: 0.2044, wait_tick: 12.000000004s, sustain: 53s}
  metadata_stall: {disabled: true, factor: 10.28, min_latency: 15.1s, max_latency: 16.5s, probe_timeout: 47s, sustain: 48s}
  storage_slow: {disabled: true, factor: 5.19, min_latency: 20.05s, max_latency: 23s, sustain: 1m22s}
  storage_full: {disabled: true, min_free: 0.02092, horizon: 1h0m24s}
  node_hardware: {disabled: true, inlet_celsius: 36.75, ram_errors_per_minute: 5.26}
  queue_wait: {disabled: true, factor: 5.27, min_wait: 1h0m28s, max_wait: 24h0m29s}
  telemetry_lost: {disabled: true, min_silence: 1m15s, max_clock_offset: 1m1s}
  training_stalled: {disabled: true, min_silence: 32s, gap_factor: 3.198, startup: 1h0m34s, eval: 30m35s, checkpoint: 30m36s}
  training_crashed: {disabled: true, wait: 45s}
  gpu_idle: {disabled: true, after: 30m38s}
  step_slowdown: {disabled: true, growth: 0.1617}
  straggler: {disabled: true, growth: 0.216}
  allreduce_slow: {disabled: true, factor: 2.164}
  loss_nonfinite: {disabled: true, steps: 45}
  loss_spike: {disabled: true, growth: 0.2172}
  loss_divergence: {disabled: true, growth: 0.1088}
  gradient_anomaly: {disabled: true, factor: 10.9, steps: 56}
operators: {email: [oncall@example.org], slack: ['#oncall'], webhook: [oncall], severity: critical, kinds: [gpu_fault], escalation: {email: [lead@example.org], slack: ['#lead'], webhook: [lead], severity: critical, kinds: [gpu_fault], escalation: null}}
accounts:
  BioLab-*: {email: [bio@example.org], slack: ['#bio'], webhook: [bio], severity: critical, kinds: [gpu_fault], escalation: null}
  Wait: {email: [wait@example.org], slack: ['#wait'], webhook: [wait], severity: critical, kinds: [gpu_fault], escalation: null}
users:
  "1001": {email: [u1001@example.org], slack: ['#u1001'], webhook: [u1001], severity: critical, kinds: [gpu_fault], escalation: null}
  U1002: {email: [owner@example.org], slack: ['#owner'], webhook: [owner], severity: critical, kinds: [gpu_fault], escalation: null}
shadow: true
alerts: {wait: 52s, remind_every: 4h0m48s, escalate_after: 15m49s, storm_messages: 60, storm_window: 5m51s}
