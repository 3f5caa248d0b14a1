//! A price-time matching engine on the Viesti replicated log.
