"""Small envs for the benchmarks, the tests and the example configs."""
