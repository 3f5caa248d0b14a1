//! Segments, vote records and snapshots on disk for Viesti.
