# Other settings for `jobwatch replay examples/hot-gpu.jsonl --compare examples/patient.yaml`.
detectors:
  gpu_throttling: {sustain: 2m}
  step_slowdown: {growth: 0.5}
