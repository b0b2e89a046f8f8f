# The nearest that plain rules come to the device detectors. Where one has a kind's name, it must find that kind's faults.
groups:
  - name: devices
    rules:
      - alert: gpu_throttling
        expr: gpu_throttle_reasons >= 8 and gpu_utilization_ratio > 0.5
        for: 10s
      - alert: gpu_clock_low
        expr: gpu_sm_clock_mhz < on (instance) group_left 0.8 * quantile by (instance) (0.5, gpu_sm_clock_mhz)
        for: 10s
      - alert: gpu_hot
        expr: avg_over_time(gpu_temperature_celsius[1m]) > 85
        for: 10s
      - alert: gpu_fault
        expr: gpu_row_remap_failed == 1
        for: 10s
      - alert: gpu_ecc
        expr: increase(gpu_ecc_uncorrected_total[5m]) > 0
        for: 10s
      - alert: gpu_nvlink
        expr: rate(gpu_nvlink_errors_total[2m]) > 0.1
        for: 10s
      - alert: gpu_idle
        expr: max_over_time(gpu_utilization_ratio[10m]) < 0.05
        for: 10s
      - alert: retransmit_spike
        expr: rate(net_retransmits_total[1m]) / rate(net_transmit_packets_total[1m]) > 0.001
        for: 10s
      - alert: link_degraded
        expr: net_link_up == 0
        for: 10s
      - alert: link_errors
        expr: rate(net_symbol_errors_total[2m]) > 0.1
        for: 10s
      - alert: fabric_congestion
        expr: rate(net_pause_seconds_total[1m]) > 0.1
        for: 10s
      - alert: metadata_stall
        expr: rate(fs_metadata_seconds_total[1m]) / rate(fs_metadata_ops_total[1m]) > 0.1
        for: 10s
      - alert: storage_slow
        expr: rate(fs_read_seconds_total[1m]) / rate(fs_read_ops_total[1m]) > 0.1
        for: 10s
      - alert: storage_full
        expr: fs_free_bytes / fs_size_bytes < 0.05
        for: 10s
      - alert: telemetry_lost
        expr: up == 0
        for: 10s
