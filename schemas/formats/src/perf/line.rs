//! The lines of `perf script`: a sample's heading, a frame, and a frame's source line.

use std::time::Duration;

use flamelake_model::{Address, Frame};

use crate::common::text::{first_word, hex, is_digits};

const UNKNOWN: &str = "[unknown]";

/// `my pool 12/14 [003] 5.250000: 10101010 cpu-clock:u: rest`
pub struct Heading<'a> {
    pub thread: &'a str,
    /// Zero if it is not printed.
    pub time: Duration,
    pub period: Option<i64>,
    /// With its modifiers. Empty if it is not printed.
    pub event: &'a str,
    /// A tracepoint's fields, or the only frame of a sample without a call chain.
    pub rest: &'a str,
}

impl<'a> Heading<'a> {
    /// A thread's name may hold spaces and numbers, so the fields are found from the time.
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut rest = line;
        let (before, time) = loop {
            let (word, after) = first_word(rest);
            let before = &line[..line.len() - rest.len()];
            rest = after;
            match word.strip_suffix(':').and_then(seconds) {
                Some(time) => break (before.trim_end(), time),
                None if rest.is_empty() => return None,
                None => {}
            }
        };
        let thread = thread_name(before);

        let (word, after) = first_word(rest);
        // Without an event's name, a lone number could as well be an address.
        let is_period = after.is_empty() || first_word(after).0.ends_with(':') || {
            let (address, symbol) = first_word(after);
            hex(address).is_some() && !symbol.is_empty() && !symbol.starts_with('(')
        };
        let period = word.parse().ok().filter(|_| is_period && is_digits(word));
        let rest = if period.is_some() { after } else { rest };
        let (word, after) = first_word(rest);
        let (event, rest) = match word.strip_suffix(':') {
            _ if word.starts_with("PERF_RECORD_") => (word, after),
            Some(event) => (event, after),
            None => ("", rest),
        };
        Some(Self { thread, time, period, event, rest })
    }

    /// For output without the field `time`. The fields are then found from the event, if there is one.
    pub fn parse_without_time(line: &'a str) -> Self {
        let is_event = |word: &&str| word.len() > 3 && word.ends_with(':') && !word.ends_with("::");
        let event = line.split_whitespace().skip(1).find(is_event);
        let (before, rest) = event.and_then(|event| line.split_once(event)).unwrap_or((line, ""));
        let before = before.trim_end();
        // A lone number is a process's id, unless it has the ten columns of a period.
        let ahead = without_last(before, is_digits);
        let is_after_id =
            ahead.rsplit_once([' ', '\t']).is_some_and(|(_, word)| is_id(word) || is_cpu(word));
        let period = before[ahead.len()..]
            .trim_start()
            .parse()
            .ok()
            .filter(|_| is_after_id || before.len() - ahead.len() > 10);
        let thread = thread_name(if period.is_some() { ahead } else { before });
        let event = event.map_or("", |event| &event[..event.len() - 1]);
        Self { thread, time: Duration::ZERO, period, event, rest: rest.trim_start() }
    }

    /// The others tell of forks, mappings and the like.
    pub fn is_sample(&self) -> bool {
        !self.event.starts_with("PERF_RECORD_")
    }
}

fn is_cpu(word: &str) -> bool {
    word.starts_with('[') && is_digits(word.trim_matches(['[', ']']))
}

fn is_id(word: &str) -> bool {
    word.split('/').all(|id| is_digits(id) || id == "-1")
}

/// Without the fields that may follow it: ids, the processor, `misc` and `tod`.
fn thread_name(fields: &str) -> &str {
    let is_made_of = |word: &str, mark| {
        word.matches(mark).count() == 2 && word.split([mark, '.']).all(is_digits)
    };
    let fields = without_last(without_last(fields, |word| is_made_of(word, ':')), |word| {
        is_made_of(word, '-')
    });
    let before_mode = without_last(fields, |word| ["K", "U", "H", "G", "g"].contains(&word));
    let has_mode =
        before_mode.rsplit_once(' ').is_some_and(|(_, word)| is_cpu(word) || is_id(word));
    without_last(without_last(if has_mode { before_mode } else { fields }, is_cpu), is_id)
}

fn without_last(text: &str, is_field: impl Fn(&str) -> bool) -> &str {
    let (rest, last) = text.rsplit_once([' ', '\t']).unwrap_or(("", text));
    if is_field(last) { rest.trim_end() } else { text }
}

/// Reads `5.250000`, with six to nine decimals.
pub fn seconds(text: &str) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.')?;
    if !is_digits(whole) || !is_digits(fraction) || !(6..=9).contains(&fraction.len()) {
        return None;
    }
    let nanos = fraction.parse::<u32>().ok()? * 10u32.pow(9 - fraction.len() as u32);
    Some(Duration::new(whole.parse().ok().filter(|whole| *whole < 1 << 40)?, nanos))
}

/// `12b5 w::spin+0x29 (/bin/p)`
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Call<'a> {
    /// Empty if it is unknown. Only then is the address kept.
    symbol: &'a str,
    address: u64,
    pub binary: &'a str,
    place: &'a str,
    inlined: bool,
    /// Whether the line went on to its closing bracket.
    pub is_closed: bool,
}

impl<'a> Call<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = first_word(line);
        let address = hex(address)?;
        let (symbol, binary) = split_binary(rest).unwrap_or((rest, ""));
        let symbol = match symbol.rsplit_once("+0x") {
            Some((name, offset)) if hex(offset).is_some() => name,
            _ => symbol,
        };
        let (inlined, is_closed) = (binary == "inlined", !binary.is_empty());
        let binary = if inlined || binary == UNKNOWN { "" } else { binary };
        let call = Self { binary, inlined, is_closed, ..Self::default() };
        Some(match symbol {
            "" | UNKNOWN => Self { address, ..call },
            _ => Self { symbol, ..call },
        })
    }

    /// Takes the line that `-F +srcline` adds: `p.cc:6`, `p.cc:6 (inlined)` or `libc.so[12b5]`.
    pub fn take_source(&mut self, line: &'a str) -> bool {
        let place = line.strip_suffix(" (inlined)").unwrap_or(line);
        let has_line = place.rsplit_once(':').is_some_and(|(_, number)| is_digits(number));
        if !has_line && !place.ends_with(']') {
            return false;
        }
        if has_line && !place.ends_with(":0") {
            self.place = place;
        }
        self.inlined |= place.len() < line.len();
        self.is_closed = true;
        true
    }

    /// Equal for two calls in one function.
    pub fn function(&self) -> (&'a str, u64) {
        (self.symbol, self.address)
    }

    pub fn frame(self) -> Frame {
        if self.symbol.is_empty() {
            let binary = self.binary.to_owned();
            return Frame::unnamed(Address { binary, offset: self.address, ..Address::default() });
        }
        Frame::of_symbol(self.symbol, self.place, self.inlined)
    }
}

/// Both the symbol and the path may hold brackets: `f(int) (/bin/p (deleted))`.
fn split_binary(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_suffix(')')?;
    let mut open = 1usize;
    let start = inner.bytes().rposition(|byte| {
        open = open + usize::from(byte == b')') - usize::from(byte == b'(');
        open == 0
    })?;
    let symbol = &inner[..start];
    (symbol.is_empty() || symbol.ends_with(' ')).then(|| (symbol.trim_end(), &inner[start + 1..]))
}
