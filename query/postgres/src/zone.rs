//! Times are always in UTC. A client that works in another zone is refused the statements whose
//! answers depend on the zone, and no others: JDBC sends its machine's zone without being asked.

use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_postgres::pgwire::api::ClientInfo;
use flamelake_api::QueryError;
use flamelake_engine::sql::explores_catalog;

const CALENDAR_WORDS: [&str; 10] = [
    "current_date",
    "current_time",
    "date",
    "date_part",
    "date_trunc",
    "datepart",
    "datetrunc",
    "extract",
    "to_char",
    "to_date",
];

pub fn is_utc(zone: &str) -> bool {
    let names =
        ["UTC", "ETC/UTC", "GMT", "ETC/GMT", "Z", "0", "+00:00", "GMT+00:00", "DEFAULT", "LOCAL"];
    names.contains(&zone.trim_matches(['\'', '"']).to_uppercase().as_str())
}

/// The client has set its session's zone, which can only be to UTC.
struct ChoseUtc;

/// Such as `2026-12-25` or `2026-12-25 09:30`, with no offset.
fn is_local_time(text: &str) -> bool {
    let Some((date, rest)) = text.split_at_checked(10) else { return false };
    let is_date = date
        .bytes()
        .zip(*b"0000-00-00")
        .all(|(own, like)| own == like || (like == b'0' && own.is_ascii_digit()));
    is_date && rest.chars().all(|c| c.is_ascii_digit() || " T:.".contains(c))
}

#[derive(Debug, PartialEq)]
enum Use {
    None,
    NamesZone,
    DependsOnZone,
}

fn use_of_zone(text: &str) -> Use {
    let mut found = Use::None;
    for token in Tokenizer::new(&PostgreSqlDialect {}, text).tokenize().unwrap_or_default() {
        match token {
            Token::Word(word) if word.quote_style.is_none() => {
                match word.value.to_lowercase().as_str() {
                    "zone" | "timezone" => return Use::NamesZone,
                    word if CALENDAR_WORDS.contains(&word) => found = Use::DependsOnZone,
                    _ => {}
                }
            }
            Token::SingleQuotedString(text) if is_local_time(&text) => found = Use::DependsOnZone,
            _ => {}
        }
    }
    found
}

/// For a text that has been read without an error.
pub fn check(client: &impl ClientInfo, text: &str) -> Result<(), QueryError> {
    let zone = client.metadata().iter().find(|(name, _)| name.eq_ignore_ascii_case("timezone"));
    let Some((_, zone)) = zone.filter(|(_, zone)| !is_utc(zone)) else { return Ok(()) };
    let is_set = text.trim_start().get(..4).is_some_and(|start| start.eq_ignore_ascii_case("set "));
    match use_of_zone(text) {
        Use::NamesZone if is_set => drop(client.session_extensions().insert(ChoseUtc)),
        Use::DependsOnZone
            if client.session_extensions().get::<ChoseUtc>().is_none()
                && !explores_catalog(text) =>
        {
            return Err(QueryError::Invalid(format!(
                "your client's time zone is {zone}, but dates here are in UTC; write time AT TIME ZONE '{zone}' \
                 and give times an offset, or run SET TIME ZONE 'UTC'"
            )));
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_calendar_depends_on_a_zone() {
        for (text, expected) in [
            ("SELECT date_trunc('day', time) FROM profiles", Use::DependsOnZone),
            ("SELECT 1 FROM profiles WHERE time > '2026-12-25 09:30'", Use::DependsOnZone),
            (
                "SELECT 1 FROM profiles WHERE time > '2026-12-25 09:30+09' OR time > now()",
                Use::None,
            ),
            (
                "SELECT date_trunc('day', time AT TIME ZONE 'Asia/Tokyo') FROM profiles",
                Use::NamesZone,
            ),
        ] {
            assert_eq!(use_of_zone(text), expected, "{text}");
        }
    }
}
