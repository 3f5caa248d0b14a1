//! A model check of the Viesti protocol.
