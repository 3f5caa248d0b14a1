//! A replicated log for systems that count microseconds.
