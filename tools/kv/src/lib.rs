//! A key-value service on the Viesti replicated log.
