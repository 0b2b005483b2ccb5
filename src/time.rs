//! Times as APIs write them. An instant is a count of microseconds since 1970, which unlike
//! `jiff::Timestamp` reaches the `9999-12-31T23:59:59Z` that APIs use for "never".

use std::sync::LazyLock;
use std::time::Duration;

use jiff::civil::{self, DateTime};
use jiff::fmt::temporal::Pieces;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use crate::decimal::Decimal;

pub type Micros = i64;

pub const SECOND: Micros = 1_000_000;
pub const DAY: Micros = 86_400 * SECOND;
/// Postgres counts from the year 2000.
pub const POSTGRES_EPOCH: Micros = 10_957 * DAY;

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const YEARS_1_TO_9999: std::ops::Range<Micros> = -62_135_596_800 * SECOND..253_402_300_800 * SECOND;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// ISO 8601 or RFC 2822.
    #[default]
    Standard,
    /// A count since 1970, in units of ten to this power microseconds.
    Unix(i64),
    Pattern(String),
}

impl std::str::FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "unix" => Ok(Self::Unix(6)),
            "unix_ms" => Ok(Self::Unix(3)),
            "unix_us" => Ok(Self::Unix(0)),
            _ if text.contains('%') && strtime::format(text, &zoned(0, &TimeZone::UTC)).is_ok() => {
                Ok(Self::Pattern(text.to_owned()))
            }
            _ => Err(format!(
                "`{text}` is not a time format. Use `unix`, `unix_ms`, `unix_us` or a strftime pattern such as `%d/%m/%Y`."
            )),
        }
    }
}

/// A time as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// A clock reading, and its offset from UTC if it gave one.
    Clock(Micros, Option<Micros>),
    Instant(Micros),
}

impl Moment {
    pub fn parse(text: &[u8], format: &Format) -> Option<Self> {
        let text = text.trim_ascii();
        let moment = match format {
            Format::Standard => iso(text).or_else(|| loose_iso(text)).or_else(|| rfc_2822(text)),
            Format::Unix(shift) => Some(Self::Instant(Decimal::parse(text)?.to_integer(*shift)?.0)),
            Format::Pattern(pattern) => by_pattern(text, pattern),
        }?;
        let (Self::Clock(micros, _) | Self::Instant(micros)) = moment;
        YEARS_1_TO_9999.contains(&micros).then_some(moment)
    }

    fn of(datetime: DateTime, offset: Option<jiff::tz::Offset>) -> Self {
        let whole = datetime.duration_since(EPOCH);
        let micros = whole.as_secs() * SECOND + i64::from(whole.subsec_nanos()).div_euclid(1000);
        Self::Clock(micros, offset.map(|offset| i64::from(offset.seconds()) * SECOND))
    }

    /// A reading with no offset is in `zone`. One that a clock change skips or repeats is read as
    /// Postgres reads it: by the offset before a gap, and after a fold.
    pub fn instant(self, zone: &TimeZone) -> Micros {
        match self {
            Self::Instant(micros) => micros,
            Self::Clock(micros, Some(offset)) => micros - offset,
            Self::Clock(micros, None) => {
                let clock = EPOCH.saturating_add(SignedDuration::from_micros(micros));
                let (AmbiguousOffset::Unambiguous { offset }
                | AmbiguousOffset::Gap { before: offset, .. }
                | AmbiguousOffset::Fold { after: offset, .. }) = zone.to_ambiguous_timestamp(clock).offset();
                micros - i64::from(offset.seconds()) * SECOND
            }
        }
    }

    /// What a clock in `zone` showed.
    pub fn clock(self, zone: &TimeZone) -> Micros {
        if let Self::Clock(micros, None) = self {
            return micros;
        }
        let instant = self.instant(zone);
        instant + i64::from(zone.to_offset(timestamp(instant)).seconds()) * SECOND
    }

    /// The reading as written, whatever its offset: the calendar day that the API meant.
    pub fn as_written(self, zone: &TimeZone) -> Micros {
        match self {
            Self::Clock(micros, _) => micros,
            Self::Instant(_) => self.clock(zone),
        }
    }
}

fn iso(text: &[u8]) -> Option<Moment> {
    // `20260102` is valid ISO 8601, but digits alone are never guessed to be a time.
    if text.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let pieces = Pieces::parse(text).ok()?;
    let datetime = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
    // Asking for the zone opens the database of zones, even where none is named.
    let zone = if pieces.time_zone_annotation().is_some() { pieces.to_time_zone().ok()? } else { None };
    match (pieces.to_numeric_offset(), zone) {
        (None, Some(zone)) => Some(Moment::Instant(Moment::of(datetime, None).instant(&zone))),
        (offset, _) => Some(Moment::of(datetime, offset)),
    }
}

/// What jiff's strict grammar lacks: over nine decimals, a space before the offset, and `UTC`.
fn loose_iso(text: &[u8]) -> Option<Moment> {
    static PARTS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^([0-9-]{10}[Tt ][0-9:]+(?:[.,][0-9]{1,9})?)[0-9]* ?(?:(Z|z|UTC|GMT)|([+-][0-9:]+)(?: UTC)?)?$")
            .ok()
    });
    let parts = PARTS.as_ref()?.captures(std::str::from_utf8(text).ok()?)?;
    let offset = parts.get(2).map(|_| "Z").or(parts.get(3).map(|offset| offset.as_str()));
    iso(format!("{}{}", &parts[1], offset.unwrap_or_default()).as_bytes())
}

fn rfc_2822(text: &[u8]) -> Option<Moment> {
    const NAMED_ZONES: [&str; 12] = ["UT", "UTC", "GMT", "Z", "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT"];
    let text = std::str::from_utf8(text).ok()?;
    // The RFC has any other name read as UTC, which would be hours out.
    let zone = text.split('(').next()?.split_whitespace().next_back()?;
    let is_known = zone.starts_with(['+', '-']) || NAMED_ZONES.iter().any(|name| zone.eq_ignore_ascii_case(name));
    let zoned = rfc2822::parse(text).ok().filter(|_| is_known)?;
    Some(Moment::of(zoned.datetime(), Some(zoned.offset())))
}

fn by_pattern(text: &[u8], pattern: &str) -> Option<Moment> {
    let parts = strtime::parse(pattern, text).ok()?;
    if parts.timestamp().is_some() || parts.iana_time_zone().is_some() {
        let instant = parts.to_timestamp().or_else(|_| parts.to_zoned_datetime().map(|z| z.timestamp()));
        return Some(Moment::Instant(instant.ok()?.as_microsecond()));
    }
    Some(Moment::of(parts.to_datetime().ok()?, parts.offset()))
}

/// Microseconds since midnight.
pub fn parse_time_of_day(text: &[u8], format: &Format, zone: &TimeZone) -> Option<Micros> {
    let text = text.trim_ascii();
    let bare = match format {
        Format::Standard if text.get(2) == Some(&b':') => loose_iso(&[b"1970-01-01T", text].concat()),
        Format::Pattern(pattern) => {
            let time = strtime::parse(pattern, text).and_then(|parts| parts.to_time());
            time.ok().map(|time| Moment::of(EPOCH.date().to_datetime(time), None))
        }
        _ => None,
    };
    Some(bare.or_else(|| Moment::parse(text, format))?.as_written(zone).rem_euclid(DAY))
}

/// An RFC 3339 time or a date, as people type them in files and options.
pub fn parse_typed(text: &str, zone: &TimeZone) -> Result<Micros, String> {
    Moment::parse(text.as_bytes(), &Format::Standard)
        .map(|moment| moment.instant(zone))
        .ok_or_else(|| format!("`{text}` is not a time. Write it like 2026-01-02 or 2026-01-02T03:04:05Z."))
}

pub fn now() -> Micros {
    Timestamp::now().as_microsecond()
}

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// A span of microseconds as a duration; nothing if it is negative.
pub fn duration(micros: Micros) -> Duration {
    Duration::from_micros(micros.max(0).unsigned_abs())
}

pub fn floor(micros: Micros, unit: Micros) -> Micros {
    micros - micros.rem_euclid(unit)
}

pub fn timestamp(micros: Micros) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(if micros < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub fn zoned(micros: Micros, zone: &TimeZone) -> jiff::ZonedDateTime {
    timestamp(micros).to_zoned_datetime(zone.clone())
}

/// `2026-01-02T03:04:05Z`, with a fraction only if there is one.
pub fn print(micros: Micros) -> String {
    format!("{}Z", EPOCH.saturating_add(SignedDuration::from_micros(micros)))
}

pub fn print_to_second(micros: Micros) -> String {
    print(floor(micros, SECOND))
}

/// For serde: an instant, or none, as people read it.
pub fn serialize<S: serde::Serializer>(at: &(impl Into<Option<Micros>> + Copy), to: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&(*at).into().map(print_to_second), to)
}

pub fn print_date(micros: Micros) -> String {
    EPOCH.saturating_add(SignedDuration::from_micros(micros)).date().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instant_prints_as_it_was_read_up_to_the_end_of_9999() {
        for text in ["0001-01-01T00:00:00Z", "2026-01-02T03:04:05.5Z", "9999-12-31T23:59:59Z"] {
            let micros = parse_typed(text, &TimeZone::UTC).unwrap();
            assert_eq!([print(micros), print_date(micros)], [text, &text[..10]]);
        }
    }
}
