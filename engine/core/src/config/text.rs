//! Reads the text of a cluster file into tables, however it was typed, pasted or saved.

use std::borrow::Cow;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::file::{ClusterTable, SecurityTable};
use super::hints;
use crate::types::{Error, Result};

/// The settings whose value is one of a few words.
const KEYWORDS: [&str; 3] = ["backend", "durability", "placement"];
/// The settings whose value is never a string, so quotes around the value are ignored.
const UNQUOTED: [&str; 9] = [
    "id",
    "max_sessions",
    "max_timers",
    "mtu",
    "observer",
    "priority",
    "replicas",
    "shared_memory_clients",
    "trusted_network",
];

/// What a cluster file says about keys. Its other settings are read, but not checked.
pub fn security(text: &str) -> Result<SecurityTable> {
    Ok(parse(text)?.security())
}

/// The number of the line that an error in the settings is about.
pub fn line_of(problem: &str, text: &str) -> Option<usize> {
    let text = tidy_lines(text);
    hints::line(problem, tables(&text).ok()?.get_ref(), &text)
}

pub(super) fn parse(text: &str) -> Result<ClusterTable> {
    let text = tidy_lines(text);
    // The parser's error would quote the secret.
    if text
        .lines()
        .any(|line| line.starts_with("secret =") || line.starts_with("authority_secret ="))
    {
        let help = "give the cluster file here, and the key with --key";
        return Err(Error::settings("this file holds a key, and no cluster", help));
    }
    let table =
        tables(&text).and_then(|table| ClusterTable::deserialize(Deserializer::from(table)));
    table.map_err(|mut error| {
        error.set_input(Some(&text));
        Error::settings(error.to_string().trim_end(), hints::help(&error, &text))
    })
}

fn tables(text: &str) -> Result<Spanned<DeTable<'_>>, toml::de::Error> {
    let mut table = DeTable::parse(text)?;
    tidy_table(table.get_mut());
    Ok(table)
}

/// Removes code fences and odd whitespace that pasting adds. Every line keeps its number.
fn tidy_lines(text: &str) -> String {
    let tidy = |line: &str| {
        let line = line.trim_end();
        if line.trim_start().starts_with("```") {
            return "\n".into();
        }
        // Within quotes, a strange space may be part of a path.
        let (bare, quoted) = line.split_at(line.find(['"', '\'']).unwrap_or(line.len()));
        bare.replace(char::is_whitespace, " ") + quoted + "\n"
    };
    text.replace("\r\n", "\n").split_terminator(['\n', '\r']).map(tidy).collect()
}

fn tidy_table(table: &mut DeTable<'_>) {
    let written = std::mem::take(table);
    let names: Vec<String> = written.keys().map(|key| plain(key.get_ref())).collect();
    for ((mut key, mut value), name) in written.into_iter().zip(&names) {
        // If a setting is given in two spellings, neither is normalized, so the odd one is refused.
        if key.get_ref() != name && names.iter().filter(|other| *other == name).count() == 1 {
            *key.get_mut() = name.clone().into();
        }
        tidy_value(name, value.get_mut());
        table.insert(key, value);
    }
}

fn tidy_value(setting: &str, value: &mut DeValue<'_>) {
    match value {
        DeValue::Table(table) => tidy_table(table),
        DeValue::Array(items) => {
            items.iter_mut().for_each(|item| tidy_value(setting, item.get_mut()))
        }
        DeValue::String(word) if KEYWORDS.contains(&setting) => *word = plain(word).into(),
        DeValue::String(Cow::Borrowed(text)) if UNQUOTED.contains(&setting) => {
            if let Ok(inner @ (DeValue::Integer(_) | DeValue::Boolean(_))) =
                DeValue::parse(text.trim()).map(Spanned::into_inner)
            {
                *value = inner;
            }
        }
        _ => {}
    }
}

/// Normalizes a word: lower case, ASCII for full-width letters, `_` for `-` or space, no final dot.
fn plain(word: &str) -> String {
    let letter = |letter: char| match letter {
        '-' | ' ' => '_',
        '！'..='～' => char::from((u32::from(letter) - 0xfee0) as u8).to_ascii_lowercase(),
        _ => letter.to_ascii_lowercase(),
    };
    word.trim().trim_end_matches('.').chars().map(letter).collect()
}
