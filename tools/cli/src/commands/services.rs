//! Which service `viesti node` runs on which log.

use anyhow::{Result, ensure};
use viesti_engine::{Cluster, PlainLog, Service};
use viesti_exchange::{Exchange, OrderManager};
use viesti_kv::Store;

use crate::options::Usage;

/// One `--service`.
#[derive(Clone)]
pub struct Choice {
    /// `None` stands for every log that no other choice names.
    log: Option<String>,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    None,
    Kv,
    Exchange,
    OrderManager { exchange: String },
}

pub fn choice(text: &str) -> Result<Choice, &'static str> {
    let (log, kind) = text.split_once('=').map_or((None, text), |(log, kind)| (Some(log), kind));
    let kind = match kind.split_once(':').unwrap_or((kind, "")) {
        ("none", "") => Kind::None,
        ("kv", "") => Kind::Kv,
        ("exchange", "") => Kind::Exchange,
        ("order-manager", exchange) if !exchange.is_empty() => {
            Kind::OrderManager { exchange: exchange.into() }
        }
        _ => {
            return Err("use none, kv, exchange or order-manager:LOG, where LOG runs the exchange");
        }
    };
    Ok(Choice { log: log.map(Into::into), kind })
}

pub struct Services(Vec<Choice>);

impl Services {
    pub fn new(choices: Vec<Choice>, cluster: &Cluster) -> Result<Self> {
        let (services, logs) = (Self(choices), cluster.log_names());
        for (index, Choice { log, kind }) in services.0.iter().enumerate() {
            let name = log.as_deref().unwrap_or("all logs");
            ensure!(
                log.is_none() || logs.contains(&name),
                Usage(format!(
                    "--service names {name:?}, which is no log\n  help: use the `name` of a [[log]] in the cluster file"
                ))
            );
            ensure!(
                services.0[..index].iter().all(|earlier| earlier.log != *log),
                Usage(format!(
                    "--service is given twice for {name}\n  help: give it once, or name each log, as in --service {}=kv",
                    logs[0]
                ))
            );
            if let Kind::OrderManager { exchange } = kind {
                ensure!(
                    logs.contains(&exchange.as_str()) && *services.kind(exchange) == Kind::Exchange,
                    Usage(format!(
                        "the order manager sends to {exchange:?}, which is no log with an exchange\n  \
                         help: name a log of the cluster file, and add --service LOG=exchange for it"
                    ))
                );
            }
        }
        Ok(services)
    }

    pub fn make(&self, log: &str) -> Box<dyn Service> {
        match self.kind(log) {
            Kind::None => Box::new(PlainLog),
            Kind::Kv => Box::new(Store::default()),
            Kind::Exchange => Box::new(Exchange::default()),
            Kind::OrderManager { exchange } => Box::new(OrderManager::new(exchange)),
        }
    }

    fn kind(&self, log: &str) -> &Kind {
        let given = |log: Option<&str>| self.0.iter().find(|choice| choice.log.as_deref() == log);
        given(Some(log)).or(given(None)).map_or(&Kind::None, |choice| &choice.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn services(words: &str) -> Result<Services> {
        let text = "name = 't'\ndurability = 'disk'\nlog = [{name = 'a'}, {name = 'b'}]\n\
                    node = [{id = 0, address = '127.0.0.1:1'}]";
        let choices = words.split(' ').map(|word| choice(word).unwrap()).collect();
        Services::new(choices, &Cluster::parse(text, "/".as_ref()).unwrap())
    }

    #[test]
    fn a_named_log_overrides_the_choice_for_all_and_mistakes_are_wrong_usage() {
        let chosen = services("a=order-manager:b exchange").unwrap();
        assert_eq!(*chosen.kind("a"), Kind::OrderManager { exchange: "b".into() });
        assert_eq!(*chosen.kind("b"), Kind::Exchange);
        assert_eq!(*services("a=kv").unwrap().kind("b"), Kind::None);
        for words in
            ["c=kv", "kv none", "a=kv a=kv", "a=order-manager:b", "exchange a=order-manager:c"]
        {
            assert!(services(words).is_err_and(|error| error.is::<Usage>()), "{words}");
        }
    }
}
