"""Speed targets, each a ratio of two things measured in the same run. See docs/benchmarks.md."""
