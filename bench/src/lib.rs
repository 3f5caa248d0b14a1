//! Latency, throughput and failover benchmarks for Viesti.
