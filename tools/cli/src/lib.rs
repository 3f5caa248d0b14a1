//! The command line of the Viesti replicated log.
