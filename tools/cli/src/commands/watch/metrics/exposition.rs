//! Turns a control file's counters into Prometheus's text format, going by their labels alone.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use viesti_engine::NodeId;
use viesti_transport::control::CounterValue;

use crate::commands::watch::control::Reading;

#[derive(Debug)]
struct Family {
    help: String,
    /// By log, or `None` for the node.
    values: BTreeMap<Option<String>, f64>,
}

#[derive(Debug)]
struct Families(BTreeMap<String, Family>);

/// The page for a node. A dead node's last values are left out, or it would seem to lead for ever.
pub fn encode(cluster: &str, id: NodeId, reading: Option<Reading>) -> Result<String> {
    let counters = reading.filter(|reading| reading.alive).map(|reading| reading.counters);
    let up = Family {
        help: "1 while the node runs, and is not frozen.".into(),
        values: [(None, f64::from(counters.is_some()))].into(),
    };
    let mut families = BTreeMap::from([("up".to_owned(), up)]);
    for counter in counters.into_iter().flatten() {
        let (name, divisor) = name(&counter);
        let family = families.entry(name).or_insert_with(|| Family {
            help: format!("From {} in the control file.", plain(&counter.label)),
            values: BTreeMap::new(),
        });
        family.values.insert(counter.log, counter.value as f64 / divisor);
    }
    let labels = [("cluster", escape(cluster)), ("node", id.to_string())];
    let labels = labels.into_iter().map(|(key, value)| (key.into(), value.into()));
    let mut registry = Registry::with_prefix_and_labels("viesti", labels);
    registry.register_collector(Box::new(Families(families)));
    let mut page = String::new();
    text::encode_registry(&mut page, &registry)?;
    Ok(page)
}

/// A counter's name, which ends in `_total` if it only rises, and what brings it to its base unit.
fn name(counter: &CounterValue) -> (String, f64) {
    let label = plain(&counter.label);
    let stem = label.strip_suffix("_total");
    let suffix = if stem.is_some() || counter.log.is_none() { "_total" } else { "" };
    let scope = if counter.log.is_some() { "log" } else { "node" };
    let stem = stem.unwrap_or(&label);
    match stem.strip_suffix("_ns") {
        Some(stem) => (format!("{scope}_{stem}_seconds{suffix}"), 1e9),
        None => (format!("{scope}_{stem}{suffix}"), 1.0),
    }
}

fn plain(label: &str) -> String {
    label.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

/// The encoder writes label values as it gets them. None holds a control character.
fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"")
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, family) in &self.0 {
            let kind =
                if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
            // OpenMetrics would leave `_total` out of the type's line, where `promtool` and the
            // textfile collector want it. So names are whole, and every value is written bare.
            let mut metric = encoder.encode_descriptor(name, &family.help, None, kind)?;
            for (log, value) in &family.values {
                match log {
                    Some(log) => metric.encode_family(&[("log", escape(log))])?.encode_gauge(value),
                    None => metric.encode_gauge(value),
                }?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(alive: bool, counters: &[(Option<&str>, &str, u64)]) -> Vec<String> {
        let counters = counters.iter().map(|&(log, label, value)| CounterValue {
            log: log.map(String::from),
            label: label.into(),
            value,
        });
        let page = encode("c", NodeId(1), Some(Reading { alive, counters: counters.collect() }));
        let page = page.unwrap();
        page.lines().filter(|line| !line.starts_with("# HELP")).map(String::from).collect()
    }

    #[test]
    fn an_unknown_counter_gets_its_name_type_and_unit_from_its_label() {
        let counters = [
            (None, "knocks", 3),
            (Some("a"), "depth", 4),
            (Some("a"), "wait_ns_total", 1_500_000_000),
            (Some("b"), "depth", 5),
        ];
        let expected = [
            "# TYPE viesti_log_depth gauge",
            r#"viesti_log_depth{cluster="c",node="1",log="a"} 4.0"#,
            r#"viesti_log_depth{cluster="c",node="1",log="b"} 5.0"#,
            "# TYPE viesti_log_wait_seconds_total counter",
            r#"viesti_log_wait_seconds_total{cluster="c",node="1",log="a"} 1.5"#,
            "# TYPE viesti_node_knocks_total counter",
            r#"viesti_node_knocks_total{cluster="c",node="1"} 3.0"#,
            "# TYPE viesti_up gauge",
            r#"viesti_up{cluster="c",node="1"} 1.0"#,
        ];
        assert_eq!(page(true, &counters), expected);
    }

    #[test]
    fn a_dead_node_has_nothing_but_up() {
        let expected = ["# TYPE viesti_up gauge", r#"viesti_up{cluster="c",node="1"} 0.0"#];
        assert_eq!(page(false, &[(Some("a"), "role", 2)]), expected);
    }

    #[test]
    fn text_from_a_damaged_file_stays_text() {
        let lines = page(true, &[(Some(r#"a"} 1\"#), "x{y} z", 0)]);
        assert_eq!(lines[1], r#"viesti_log_x_y__z{cluster="c",node="1",log="a\"} 1\\"} 0.0"#);
    }
}
