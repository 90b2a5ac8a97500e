"""Speed and memory benchmarks, with PyKEEN as the baseline: `python -m benchmarks`."""
